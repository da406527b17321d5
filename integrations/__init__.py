"""What joins Hocket to the schedulers that clusters already run."""

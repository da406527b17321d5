"""What NCCL makes of a collective: its settings, its choice of algorithm, and the flows."""

"""Slurm: the bridge that runs beside slurmctld, and the rank order of a batch script."""

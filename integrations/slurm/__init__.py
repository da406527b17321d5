"""The bridge that runs beside slurmctld, and keeps the controller told of Slurm's jobs."""

"""What runs on the hosts of an emulated network: stand-ins for jobs, and real commands."""

"""A fabric that runs on one machine: its namespaces, switches, shaped links and controller."""

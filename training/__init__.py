"""A job given by its model: architecture, parallelism, memory, time and phases."""

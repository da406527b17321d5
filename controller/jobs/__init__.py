"""A job's life: submission, the registry, agent sessions, liveness and grants."""

"""The planner in the daemon: which job holds which GPUs, kept in the store."""

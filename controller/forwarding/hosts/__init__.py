"""The ways `observe` and `hosts`, which touch no switch and learn paths from probes."""

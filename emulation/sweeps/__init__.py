"""A scenario over policies, seeds and varied keys, and the report of it."""

"""Scenarios, run through the fluid model over time."""

"""Scenarios that are scaled, run and measured in the lab."""

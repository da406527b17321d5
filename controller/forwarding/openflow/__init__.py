"""Desired tables, and what brings the switches to them."""

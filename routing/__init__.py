"""Routing policies, and the fluid model that predicts a plan's times."""

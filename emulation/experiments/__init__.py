"""Scenarios that are scaled, run and measured in the lab, and the reports and demos of them."""

"""Comparisons of policies: sweeps over seeds and parameters, the demos, and their reports."""

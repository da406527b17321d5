"""Sailor's estimator and search: staged plans in fp32, on measured layers and across zones."""

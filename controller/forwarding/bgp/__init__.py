"""Forwarding by host routes, which a BGP speaker gives to switches that keep their own routing."""

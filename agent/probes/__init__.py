"""Sending the probes by which the controller finds the path of a source port."""

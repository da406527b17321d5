"""Pins on switches that keep their own routing."""

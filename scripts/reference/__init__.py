"""Writes docs/reference/ from the code. Each module makes one page."""

"""Naming a faulty link from the echoes that nodes send each other over known paths."""

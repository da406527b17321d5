"""The library that gives an unmodified program's connections their source ports."""

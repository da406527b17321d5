"""The error of `hocket.training` on measured runs, and the speed of its search.

With --fit, it prints the constants that fit all runs best.
"""

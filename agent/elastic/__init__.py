"""Runs a command wherever its grant says, and moves it when the grant changes."""

"""From what switches or probes show to a fabric file."""

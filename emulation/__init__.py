"""The Mininet lab: an emulated network, the workloads on it, and experiments that measure them."""

"""The cluster planner: `step(state, event, network, now)` gives a new state and its changes."""

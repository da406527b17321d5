"""The servers' nodes: their streams, and what their echoes and NICs show."""

"""`hocket node`: a server's echoes, and the state of its NICs."""

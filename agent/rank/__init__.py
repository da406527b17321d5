"""What runs in a rank's own process: recording its steps, pacing them, and connecting."""

"""What the controller says about itself: incidents, diagnoses and decisions."""

"""What the controller says about itself: alarms, diagnoses and decisions."""

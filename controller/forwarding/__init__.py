"""The ways in which a plan is carried out, behind one interface."""

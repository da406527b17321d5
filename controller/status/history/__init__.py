"""What happened, kept in a file of its own: recorder -> entries -> writer -> file -> reader."""

"""How good scores are, and their calibration."""

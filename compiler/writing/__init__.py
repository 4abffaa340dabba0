"""Text that a model writes itself, for calibration and for a draft head."""

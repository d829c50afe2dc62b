"""Measurements of speed, memory and calibration. Run them from the repository root."""

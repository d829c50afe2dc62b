"""Whether a run's numbers are real: recomputed from the model, or compared with another table."""

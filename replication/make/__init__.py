"""Makers of what a study reads: SAE pairs, sampled text and the synthetic worlds."""

"""Rank statistics and cross-validated prediction, on arrays. No torch, and no files."""

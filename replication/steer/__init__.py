"""The clean pass, and steering at the final token or at all positions."""

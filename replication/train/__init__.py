"""Training pairs of SAEs, and building the fixtures."""

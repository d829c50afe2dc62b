"""The device that a run computes on: its settings, its budget and its kernels."""

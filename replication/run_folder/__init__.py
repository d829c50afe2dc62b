"""Run folders: what measuring writes and judging reads."""

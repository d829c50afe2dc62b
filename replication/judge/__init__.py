"""From a table and claim files to verdicts. Nothing here imports torch."""

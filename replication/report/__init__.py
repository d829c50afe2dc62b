"""From verdicts to what a reviewer reads. Nothing here imports torch."""

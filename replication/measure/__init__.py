"""The stage that needs torch: from a study to a run folder."""

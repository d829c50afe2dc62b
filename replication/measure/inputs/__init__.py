"""What a study names: its model, its SAEs and its text."""

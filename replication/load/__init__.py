"""The model, SAEs and contexts that a study names, and what is refused about them."""

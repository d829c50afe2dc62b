"""Features in order, for choosing one to steer with."""

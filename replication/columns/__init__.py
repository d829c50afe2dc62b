"""The columns of a run's table, in families. `docs/method.md` defines each column."""

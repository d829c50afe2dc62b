"""The pytest plugin. `hooks` is its entry point."""

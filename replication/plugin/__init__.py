"""The pytest plugin. `pytest_replication` registers `hooks` when a project asks for claims."""

"""The pytest plugin. `pytest_replication` registers `session` when a project asks for claims."""

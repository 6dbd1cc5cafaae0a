"""The tasks that ship with the harness, and their networks."""

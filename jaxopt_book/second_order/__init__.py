"""Methods that use the objective, one algorithm a file."""

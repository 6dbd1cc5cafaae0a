"""Rules that need only the gradient, one algorithm a file."""

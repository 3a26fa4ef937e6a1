"""Several copies of an environment that step together."""

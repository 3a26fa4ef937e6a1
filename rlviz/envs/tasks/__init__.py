"""The built-in tasks. Each is small, draws itself and has a known best return."""

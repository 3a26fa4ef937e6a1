"""Guided experiments: what they are, how they start, and the guide that goes with their runs."""

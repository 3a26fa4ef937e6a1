"""The trainer, and the worker that joins it to a run's folder."""

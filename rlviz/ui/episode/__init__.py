"""The Episode page: what an agent did, step by step, and why."""

"""Memories: the differentiable neural dictionary, and what the agents keep their experience in."""

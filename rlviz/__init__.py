"""A live lab for reinforcement-learning agents that remember."""

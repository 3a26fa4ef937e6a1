"""Tabular Q-learning (Watkins, 1989): a whole agent, which test_a_new_agent.py drops into a copy of the package."""

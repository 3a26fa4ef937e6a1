"""What there is to see in each agent."""

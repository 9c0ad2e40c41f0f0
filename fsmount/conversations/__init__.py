"""What was said to the agents, kept as pages."""

"""What agents and people are told of the slots."""

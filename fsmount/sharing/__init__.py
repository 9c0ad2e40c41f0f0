"""A team's memory in a database."""

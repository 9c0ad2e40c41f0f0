"""A run's name, lifetime and sandbox."""

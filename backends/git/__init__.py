"""Memory in a git repository."""

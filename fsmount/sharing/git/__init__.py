"""Local memories that travel on branches of a git remote."""

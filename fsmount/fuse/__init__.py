"""The side that faces the kernel: the session, and a thin handler for each request."""

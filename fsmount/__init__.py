"""Everything that faces a process."""

VERSION = "0.3.0"
PROTOCOL = 3
"""Raise it when a request or a reply changes. Release 0.1 spoke 1, and 0.2 spoke 2."""

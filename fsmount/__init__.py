"""Everything that faces a process."""

VERSION = "0.4.0"
PROTOCOL = 4
"""Raise it when the frame of a request or a reply changes. `restart` cannot cross such a change."""

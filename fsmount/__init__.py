"""Everything that faces a process."""

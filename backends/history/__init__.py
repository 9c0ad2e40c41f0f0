"""Versions of memory files, in SQLite."""

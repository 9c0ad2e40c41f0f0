"""Searching notes and conversations."""

"""Slots as tools of the Model Context Protocol."""

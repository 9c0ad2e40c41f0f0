"""Versions, and the ways back to them."""

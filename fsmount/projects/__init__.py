"""Giving folders their missions, and following their repositories."""

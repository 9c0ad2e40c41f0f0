"""Changing notes for a caller: remember, forget, promote and the file tools."""

"""Conversations: reading each program's records, and the Markdown page that they become."""

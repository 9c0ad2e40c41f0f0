"""Conversations: finding and reading the programs' transcripts, and keeping them as pages."""

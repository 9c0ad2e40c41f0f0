"""The agent programs that slotfs knows: their hooks, their settings and their transcripts."""

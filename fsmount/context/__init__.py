"""What a conversation is told: at its start, and with each prompt."""

"""Who may do what in a slot, and what they are told when they may not."""

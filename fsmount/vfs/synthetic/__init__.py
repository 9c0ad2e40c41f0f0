"""What slotfs makes up: the levels above the slots, and `.slot/` inside each."""

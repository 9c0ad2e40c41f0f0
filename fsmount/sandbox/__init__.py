"""Running a command that sees its own slots, and nothing else of slotfs's."""

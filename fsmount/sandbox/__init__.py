"""Running a command with its own slots and nothing else of ours."""

"""The owner's side of history. Whatever it changes, it changes through the mount."""

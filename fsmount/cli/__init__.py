"""The `slotfs` command: a small client that forwards its arguments, and the parser that the daemon uses."""

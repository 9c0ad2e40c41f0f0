"""What goes into a note, and the warnings about one."""

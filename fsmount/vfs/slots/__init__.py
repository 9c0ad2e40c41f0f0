"""What is inside a slot: its files, the changes made to them, and what each kind of slot adds."""

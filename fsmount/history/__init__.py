"""Every version of every note: recording them, showing them and taking them back."""

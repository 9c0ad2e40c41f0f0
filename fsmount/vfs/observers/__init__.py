"""The rules that need state, each as an observer of a slot's changes."""

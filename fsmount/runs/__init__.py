"""Runs: their records, their scratchpads, and starting a program in one."""

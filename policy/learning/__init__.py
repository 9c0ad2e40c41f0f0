"""Proposals, and the retro that makes one."""

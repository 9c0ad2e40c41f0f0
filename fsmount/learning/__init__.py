"""Proposals, their review, and the clean-up of a memory."""

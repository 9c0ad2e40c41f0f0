"""Turning text into one dated bullet."""

import errno
from datetime import UTC, datetime

from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.notes.encoding import first_bad_line
from policy.text import decode, unwrapped

LARGEST_TEXT = 64 * 1024
LONGEST_WORDS = 8000
"""The most characters by which a request may name a bullet."""
LARGEST_EDITED = 16 * 1024 * 1024


def refuse_too_long(size: int) -> None:
    if size > LARGEST_TEXT:
        raise Refusal(
            errno.EFBIG,
            MEMORY_FILE,
            "That is more than 64 KiB, so nothing was remembered",
            "Write it to a file of its own, and remember where it is",
        )


def bullet(data: bytes, now: float) -> bytes:
    """Raises a Refusal for text that is blank, or not UTF-8."""
    if first_bad_line(data):
        reason = "The text was not UTF-8, so nothing was remembered"
        raise Refusal(errno.EILSEQ, MEMORY_FILE, reason, "Give it as UTF-8, without NUL characters")
    text = unwrapped(decode(data))
    if not text:
        raise Refusal(
            errno.EINVAL, MEMORY_FILE, "The text was blank, so nothing was remembered", "Write a fact"
        )
    return f"- ({datetime.fromtimestamp(now, UTC):%Y-%m-%d}) {text}\n".encode()

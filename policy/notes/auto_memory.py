"""The notes that an agent program keeps by itself: where a memory has them, and how two sides are joined.

What both sides last had in common is kept as digests, so that `redact` has no further copy to find.
"""

import hashlib
import re

from policy.names import AUTO_MEMORY_FOLDER
from policy.notes.merging import merge
from policy.notes.scope import counts_as_note
from policy.units import MIB

INDEX = "MEMORY.md"
"""The note that the program puts into its prompt. It has a line with a link for each of the others."""
LARGEST_NOTE = MIB
_LINK = re.compile(r"\]\((?:\./)?([^()\n]+\.md)\)")
_FRONT_MATTER = re.compile(rb"\A---\r?\n.*?^---", re.DOTALL | re.MULTILINE)
_KEY = re.compile(rb"^ *\w+:(?= )", re.MULTILINE)


def folder_for(program: str) -> str:
    """In a mission's memory."""
    return f"{AUTO_MEMORY_FOLDER}/{program}"


def is_auto_note(name: str) -> bool:
    """Nothing else is carried, since a program may run it or take it for instructions."""
    return name.endswith(".md") and counts_as_note(name)


def linked_from(index: bytes) -> set[str]:
    return set(_LINK.findall(index.decode(errors="surrogateescape")))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def base_of(text: bytes) -> str:
    """What is remembered of a text: its digest, and then that of each line."""
    return " ".join(map(_digest, [text, *text.splitlines()]))


def is_unchanged(base: str | None, text: bytes | None) -> bool:
    return base is None if text is None else (base or "").startswith(_digest(text))


def reconciled(base: str | None, ours: bytes | None, theirs: bytes | None) -> bytes | None:
    """What both sides are to have. None stands for no file. An edit wins over a deletion."""
    if ours == theirs or is_unchanged(base, theirs):
        return ours
    if is_unchanged(base, ours):
        return theirs
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    our_lines, their_lines = ours.splitlines(), set(theirs.splitlines())
    if base is None:
        old = [line for line in our_lines if line in their_lines]
    else:  # A line that neither side has kept needs only a stand-in.
        known = {_digest(line): line for line in (*our_lines, *their_lines)}
        old = [known.get(digest, digest.encode()) for digest in base.split()[1:]]
    merged = merge(b"".join(line + b"\n" for line in old), ours, theirs).text
    return _FRONT_MATTER.sub(lambda found: _with_keys_once(found[0]), merged)


def _with_keys_once(front_matter: bytes) -> bytes:
    """YAML allows no key twice, so where both sides have changed one, the second becomes a comment."""
    return _KEY.sub(
        lambda key: b"# " * (b"\n" + key[0] in front_matter[: key.start()]) + key[0], front_matter
    )


def added_since(base: str, text: bytes) -> bytes:
    old = set(base.split()[1:])
    return b"".join(line for line in text.splitlines(True) if _digest(line.rstrip(b"\r\n")) not in old)

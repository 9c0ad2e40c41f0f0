"""What does not leave this machine because of a known secret, and what its writer is told."""

import errno
import re
from collections import deque
from typing import NamedTuple

from policy.addresses import SlotPath
from policy.errors import Refusal
from policy.notes.encoding import is_binary
from policy.notes.secrets import Leak, leaks_in
from policy.notes.warnings import NoteWarning
from policy.slots import Rules

# With the lines below it that are indented.
_BULLET = re.compile(rb"^(?:\xef\xbb\xbf)?[-*+](?:[ \t(]|\xc2\xa0).*\n?(?:[ \t]+\S.*\n?)*", re.M)
_REMEDY = "Take the secret out, or if it is harmless put `slotfs:allow` on its line"
_STRETCH = 16
_TEXT = re.compile(rf"[^\x01-\x08\x0e-\x1f\x7f\udc80-\udcff]{{{_STRETCH}}}")


class Screened(NamedTuple):
    sendable: bytes | None
    """The file without its bullets that hold a secret. None if one is elsewhere: then all of it stays."""
    warning: NoteWarning | None = None
    """For its writer, if anything stays."""


def _leaks(data: bytes, rules: Rules, known: bytes) -> list[Leak]:
    """A secret in the `known` text, which the others have already, is no reason to hold anything back."""
    text, known = data.replace(b"\0", b""), known.replace(b"\0", b"")  # UTF-16 has one beside each letter.
    found = leaks_in(text) if rules.scan_secrets else []
    new = [leak for leak in found if text[leak.start : leak.end] not in known]
    return [leak for leak in new if _is_in_text(leak, text, data)] if is_binary(data) else new


def _is_in_text(leak: Leak, without_nuls: bytes, file: bytes) -> bool:
    """A picture or an archive has `pw=` and a few letters by chance, but no stretch of text around them."""
    around = without_nuls[max(leak.start - _STRETCH + 1, 0) : leak.start + _STRETCH]
    if _TEXT.search(around.decode(errors="surrogateescape")):
        return True
    as_utf16 = without_nuls[leak.start : leak.end].decode("latin-1").encode("utf-16-le")
    return as_utf16[:-1] in file


def has_secret(data: bytes, rules: Rules) -> bool:
    return bool(_leaks(data, rules, b""))


def screen(place: SlotPath, data: bytes, rules: Rules, known: bytes = b"") -> Screened:
    """Decide what may be sent of a file."""
    if not (leaks := _leaks(data, rules, known)):
        return Screened(data)
    sendable = _without_leaking_bullets(data, leaks)
    _, _, line, kind = leaks[0]
    what = "the file" if sendable is None else "each bullet with a secret"
    text = f"has {kind} on line {line}, so {what} stays on this machine. {_REMEDY}."
    return Screened(sendable, NoteWarning(*place, "withheld", text, figures={"line": line}))


def _without_leaking_bullets(data: bytes, leaks: list[Leak]) -> bytes | None:
    if is_binary(data):
        return None
    kept, position, ahead = [], 0, deque(leaks)
    for bullet in _BULLET.finditer(data):
        while ahead and ahead[0].start < bullet.end():
            leak = ahead.popleft()
            if leak.start < bullet.start() or leak.end > bullet.end():
                return None
            kept.append(data[position : bullet.start()])
            position = bullet.end()
    return None if ahead else b"".join([*kept, data[position:]])


def refuse_secret(path: str, data: bytes, rules: Rules, known: bytes = b"") -> None:
    """For a write that others get at once, so that nothing can be held back."""
    if leaks := _leaks(data, rules, known):
        reason = f"The text has {leaks[0].kind}, and others can read this memory, so nothing was written"
        raise Refusal(errno.EPERM, path, reason, _REMEDY)

"""Notes are UTF-8. No other encoding is guessed at: such text is named, left out, and not added to."""

import codecs
import errno
import re

from policy.errors import Refusal

CHECKED_BYTES = 1024 * 1024
"""How much of a file is looked at before text is added to it."""
BINARY_PROBE = 8192
"""How much of a file Squadron's tools look at for a NUL."""
REMEDY = "Ask the user to save it as UTF-8 without NULs; `iconv -f ITS_ENCODING -t UTF-8` converts"

_NOTE_ENDINGS = (".md", ".markdown", ".txt")
_FILE_NOTICE = b"[this file is not UTF-8 text, so it is left out until it is saved as that]\n"
_LINES_NOTICE = "[text that is not UTF-8 is left out here until the file is saved as that]"
_BAD_LINES = re.compile(r"^.*[\udc80-\udcff].*(?:\s*\n.*[\udc80-\udcff].*)*", re.M)
_SPLIT_START = re.compile(rb"[\x80-\xbf]{0,3}")


def is_note(path: str) -> bool:
    return path.lower().endswith(_NOTE_ENDINGS)


def is_binary(data: bytes) -> bool:
    """UTF-16 and UTF-32 count as binary."""
    return b"\0" in data


def first_bad_line(data: bytes) -> int | None:
    """The number, from 1, of the first line that is not UTF-8 text. None if there is none."""
    try:
        data.decode()
        at = data.find(b"\0")
    except UnicodeDecodeError as error:
        at = error.start
    return None if at < 0 else data.count(b"\n", 0, at) + 1


def whole_characters(part: bytes, offset: int, file_size: int) -> bytes:
    """A `part` of a file, read at `offset`, without the characters that its two cuts have split."""
    start = _SPLIT_START.match(part) if offset else None
    _, end = codecs.utf_8_decode(part, "replace", offset + len(part) >= file_size)
    return part[start.end() if start else 0 : end]


def legible(data: bytes, *, with_notices: bool = True) -> bytes:
    """`data` without the lines that are not UTF-8. The others keep their numbers."""
    if first_bad_line(data) is None:
        return data
    if is_binary(data):
        return _FILE_NOTICE if with_notices else b""
    notice, text = _LINES_NOTICE if with_notices else "", data.decode(errors="surrogateescape")
    return _BAD_LINES.sub(lambda lines: notice + "\n" * lines[0].count("\n"), text).encode()


def refuse_mixing(path: str, start: bytes, file_size: int) -> None:
    """Refuse to add to a file whose `start` is not UTF-8: no editor could mend a mix of encodings."""
    if line := first_bad_line(whole_characters(start, 0, file_size)):
        reason = f"{path} is not UTF-8 text on line {line}, so nothing was changed"
        raise Refusal(errno.EILSEQ, path, reason, REMEDY)

"""Showing other people's text without letting it act."""

import codecs
import re

# Controls, line separators, direction overrides, and the surrogates that stand for bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def printable(text: str) -> str:
    """`text` as one line that is safe for a terminal and encodes as UTF-8."""
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    """Like `printable`, but line breaks stay."""
    return "\n".join(printable(line) for line in text.replace("\r\n", "\n").split("\n"))


def one_line(text: str) -> str:
    """Prose folded onto one line."""
    return printable(" ".join(text.split()))


def unwrapped(text: str) -> str:
    """`text` with a space for each line break. Other spacing stays, since it may be part of a command."""
    return printable(" ".join(filter(None, (line.strip() for line in text.splitlines()))))


def quoted(text: str) -> str:
    """`text` as a Markdown quotation, in which no line can pass for a heading of the text around it."""
    return "".join(f"> {printable(line)}\n" if line else ">\n" for line in text.splitlines())


def decode(data: bytes, errors: str = "replace") -> str:
    """The text of a file or of an input, without a byte order mark."""
    return without_bom(data).decode(errors=errors)  # The codec for that is in Python, and slow.


def without_bom(data: bytes) -> bytes:
    """For text that stays bytes."""
    return data.removeprefix(codecs.BOM_UTF8)


def clip(text: str, size: int) -> str:
    """The start of `text` within `size` bytes, never splitting a character."""
    return text.encode()[:size].decode(errors="ignore")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""What a skill or another note says of itself.

People write front matter by hand, and much of it is not YAML. So each field is read by itself, and plain
text is taken as it stands.
"""

import re
import textwrap
from typing import NamedTuple

from policy.notes.fences import fenced
from policy.notes.secrets import masked_text
from policy.text import one_line

FRONT_BYTES = 32 * 1024
"""How much of a file is read to describe it."""
_LONGEST_TITLE = 300
_OPENING = re.compile(r"\s*(?:(?><!--.*?-->)\s*)*---+[ \t]*\n", re.S)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.M)
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(?:(?=\s|$)|(?<=description:))""", re.M | re.I)
# YAML would also cut at `#12` and `#general`, which nobody means as a comment.
_COMMENT = re.compile(r"(?:^#|(?<=[ \t])#(?!\S)).*", re.M)
_SIMPLY_QUOTED = re.compile(r""" "[^"\\]*" | '[^']*' """, re.X)
_BLOCK_MARK = re.compile(r"[|>][-+\d]{0,2}(?=\s|$)")
_HEADING = re.compile(r"^#{1,6} +(\S.*)|^(\w.*)\n(?:===+|---+) *$", re.M)


class Document(NamedTuple):
    front_matter: str
    body: str

    @classmethod
    def of(cls, text: str) -> "Document":
        text = re.sub("\r\n?", "\n", text[:FRONT_BYTES]).replace("\xa0", " ")
        if not (opening := _OPENING.match(text)):
            return cls("", text)
        rest = text[opening.end() :]
        if closing := _CLOSING.search(rest):
            return cls(textwrap.dedent(rest[: closing.start()]), rest[closing.end() :])
        front, _, body = rest.partition("\n\n")
        return cls(front, body) if _FIELD.match(front) else cls("", text)

    def field(self, name: str) -> str:
        """A field's value on one line, or empty if the front matter lacks it."""
        _, *parts = _FIELD.split(self.front_matter)
        written = dict(zip(map(str.lower, parts[::2]), parts[1::2], strict=True)).get(name)
        if written is None:
            is_one_mapping = self.front_matter.lstrip().startswith("{")
            return one_line(_from_yaml(self.front_matter, name) or "") if is_one_mapping else ""
        if not written.lstrip().startswith(tuple("\"'|>&*")):
            return one_line(_COMMENT.sub("", written))
        if simple := _SIMPLY_QUOTED.fullmatch(written.strip()):  # PyYAML takes a millisecond for each.
            return one_line(simple[0][1:-1])
        value = _from_yaml(f"{name}: {written}", name)
        if value is None:
            value = _from_yaml(self.front_matter, name)
        return one_line(_without_marks(written.strip()) if value is None else value)

    @property
    def first_line(self) -> str:
        lines = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", self.body).splitlines()
        return one_line(next((words for line in lines if (words := line.strip("#- \t"))), ""))


def _from_yaml(text: str, name: str) -> str | None:
    import yaml

    try:
        # BaseLoader builds nothing but strings, lists and mappings.
        fields = yaml.load(text, yaml.BaseLoader)
        value = fields.get(name) if isinstance(fields, dict) else None
        # Tools that write JSON escape an emoji as two surrogates, which PyYAML leaves apart.
        return value.encode("utf-16", "surrogatepass").decode("utf-16") if isinstance(value, str) else None
    except (yaml.YAMLError, RecursionError, ValueError):
        return None


def _without_marks(written: str) -> str:
    """Strip the quotes or the block mark from a value that starts like YAML and then breaks its rules."""
    if mark := _BLOCK_MARK.match(written):
        return written[mark.end() :]
    quote = written[0]
    if quote in "\"'" and written.count(quote) == 1:
        return written[1:]
    return written[1:-1] if quote in "\"'" and written.endswith(quote) else written


def title_of(text: str) -> str:
    """A note's title: its front matter's `description`, or else its first heading, or else empty."""
    document = Document.of(text[:8192])
    lines = document.body.split("\n")
    code = fenced(lines)
    heading = _HEADING.search("\n".join(line for at, line in enumerate(lines) if at not in code))
    title = document.field("description") or one_line(heading[1] or heading[2] if heading else "")
    return masked_text(title)[:_LONGEST_TITLE]  # Always masked, since the index stores it.


def names_of(text: str) -> list[str]:
    """What a link may call a note, apart from its file's name: by front matter, or by Logseq's properties."""
    document = Document.of(text)
    properties = re.findall(r"(?im)^[-* \t]*(?:#\+)?(?:title|alias)(?:::|(?<=\+.....):) (.*)", document.body)
    fields = [document.field(name) for name in ("name", "title", "id", "permalink", "alias", "aliases")]
    written = [*filter(None, fields), *properties]
    listed = (name for names in written for name in re.split(r",|(?:^| )- ", names))
    return [name.strip("[]'\" ") for name in (*written, *listed)]

"""HCL text as blocks and attributes that know their lines.

This reads python-hcl2's parse tree: its dictionaries have no lines for attributes, and fail when an
attribute and a block share a name, which is one of the mistakes we have to explain.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import hcl2
from hcl2.utils import process_escape_sequences
from lark import Token, Tree
from lark.exceptions import LarkError, UnexpectedInput

from policy.errors import ConfigError

Syntax = Tree[Any]

_USUAL_MISTAKES = (
    "Look here and just above for a missing or curly quote, a missing `=` or an unclosed bracket"
)
_NEVER_VALID = "\u201c\u201d\u2018\u2019'`;"
# Valid HCL that the parser cannot read: a pattern with NUL where it fails, its name, and the remedy.
_LIMITS = (
    (r"\$\{\0~|\$\{.*\0~\}", "`~` in `${}`", "Remove the `~`, and the white space that it strips"),
    (
        r"\0[ \t]*/\*|\S[ \t]*/\*(?s:.*)\*/[ \t]*\0\S",
        "a comment inside a line",
        "Move the comment to a line of its own",
    ),
    (r'[$%]\{[^{}]*\0[ \t]*(\n|#|//)[^{}]*\}.*"', "a line break inside `${}`", "Put it on one line"),
    (
        r"[(\[][^()\[\]]*\n\s*\0([-+*/%?.<>]|[=!]=|&&|\|\|)",
        "a line break before an operator",
        "Put it on one line",
    ),
    (r"\0[^\W\x00-\x7f]", "letters beyond ASCII in a name", 'Put the name in quotes, as in memories["NAME"]'),
)


@dataclass(frozen=True)
class Attribute:
    name: str
    where: str
    expression: Syntax
    file_text: str = field(repr=False)

    def as_written(self, part: Syntax) -> str:
        return self.file_text[part.meta.start_pos : part.meta.end_pos]


@dataclass(frozen=True)
class Block:
    type: str
    labels: tuple[str, ...]
    where: str
    file: str
    _body: Syntax = field(repr=False)
    _text: str = field(repr=False)

    def attributes(self) -> dict[str, Attribute]:
        found: dict[str, Attribute] = {}
        for node in subtrees(self._body, "attribute"):
            name, *_, expression = subtrees(node)
            attribute = Attribute(token_text(name), f"{self.file}:{node.meta.line}", expression, self._text)
            if attribute.name in found:
                raise ConfigError(attribute.where, f"`{attribute.name}` is set twice", "Keep one of them")
            found[attribute.name] = attribute
        return found

    def blocks(self) -> list["Block"]:
        found = []
        for node in subtrees(self._body, "block"):
            kind, *labels, body = subtrees(node)
            names = tuple(self._label(label) for label in labels)
            found.append(
                Block(token_text(kind), names, f"{self.file}:{node.meta.line}", self.file, body, self._text)
            )
        return found

    def _label(self, node: Syntax) -> str:
        if node.data != "string":
            return token_text(node)
        return process_escape_sequences(self._text[node.meta.start_pos + 1 : node.meta.end_pos - 1])


def parse(file: str, text: str) -> Block:
    """The whole file, as a block without a type."""
    text = text.replace("\r\n", "\n")
    try:
        tree = hcl2.parses_to_tree(text)
    except (LarkError, RecursionError) as error:
        raise _unreadable(file, text, error) from None
    return Block("", (), file, file, subtrees(tree)[0], text)


def _unreadable(file: str, text: str, error: Exception) -> ConfigError:
    """Explain a failure of the parser. It knows less than HCL allows, so the file may be valid."""
    at = len(text.rstrip())
    if isinstance(error, UnexpectedInput) and getattr(getattr(error, "token", None), "type", "") != "$END":
        at = min(error.pos_in_stream or 0, at)
    before, after = text[:at], text[at:]
    line, column = before.count("\n") + 1, at - before.rfind("\n")
    where = f"{file}:{line}"
    if isinstance(error, RecursionError):
        return ConfigError(file, "this is nested too deeply for slotfs's parser", "Write it plainly")
    for pattern, what, remedy in _LIMITS:
        if re.search(pattern, f"{before[-500:]}\0{after[:500]}"):
            cause = f"HCL allows {what}, as at column {column}, but slotfs's parser cannot read that"
            return ConfigError(where, cause, f"This is a limit of slotfs. {remedy}")
    if not after.strip() or after[0] in _NEVER_VALID:
        return ConfigError(where, f"this is not valid HCL, at column {column}", _USUAL_MISTAKES)
    return ConfigError(
        where,
        f"slotfs cannot parse this, at column {column}",
        f"{_USUAL_MISTAKES}. If Squadron reads the file, this is a limit of slotfs: write it more plainly",
    )


def subtrees(node: Syntax, kind: str | None = None) -> list[Syntax]:
    trees = [child for child in node.children if isinstance(child, Tree)]
    return [tree for tree in trees if (tree.data == kind if kind else tree.data != "new_line_or_comment")]


def token_text(node: Syntax) -> str:
    """The text of a node that holds only tokens."""
    return "".join(child for child in node.children if isinstance(child, Token))

"""HCL text as blocks and attributes that know their lines.

This reads python-hcl2's parse tree: its dictionaries have no lines for attributes, and fail when an
attribute and a block share a name, which is one of the mistakes we have to explain.
"""

from dataclasses import dataclass, field
from typing import Any

import hcl2
from hcl2.utils import process_escape_sequences
from lark import Token, Tree
from lark.exceptions import LarkError, UnexpectedInput

from policy.errors import ConfigError

Syntax = Tree[Any]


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
            attribute = Attribute(word(name), f"{self.file}:{node.meta.line}", expression, self._text)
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
                Block(word(kind), names, f"{self.file}:{node.meta.line}", self.file, body, self._text)
            )
        return found

    def _label(self, node: Syntax) -> str:
        if node.data != "string":
            return word(node)
        return process_escape_sequences(self._text[node.meta.start_pos + 1 : node.meta.end_pos - 1])


def parse(file: str, text: str) -> Block:
    """The whole file, as a block without a type."""
    text = text.replace("\r\n", "\n")
    try:
        tree = hcl2.parses_to_tree(text)
    except (LarkError, RecursionError) as error:
        line, column = (error.line, error.column) if isinstance(error, UnexpectedInput) else (1, 1)
        raise ConfigError(
            f"{file}:{max(line, 1)}",
            f"this is not valid HCL, at column {max(column, 1)}",
            "Look here and just above for a missing or curly quote, a missing `=` or an unclosed bracket",
        ) from None
    return Block("", (), file, file, subtrees(tree)[0], text)


def subtrees(node: Syntax, kind: str | None = None) -> list[Syntax]:
    trees = [child for child in node.children if isinstance(child, Tree)]
    return [tree for tree in trees if (tree.data == kind if kind else tree.data != "new_line_or_comment")]


def word(node: Syntax) -> str:
    """The text of a node that holds only tokens."""
    return "".join(child for child in node.children if isinstance(child, Token))

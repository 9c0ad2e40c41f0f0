"""All that commands print or ask. Names and notes pass here, so none of them can drive a terminal."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from policy.errors import SlotfsError
from policy.text import printable, printable_lines


def out(line: str = "") -> None:
    print(printable(line))


def out_lines(text: str) -> None:
    print(printable_lines(text), end="")


def err(line: str) -> None:
    """For notices, which are no part of the result."""
    print(printable(line), file=sys.stderr)


def notify(line: str) -> None:
    err(f"slotfs: {line}")


def out_json(value: object) -> None:
    from fsmount.protocol import to_json

    print(json.dumps(to_json(value), indent=2))


def out_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is ever cut or folded, so that a path can be copied and a row can be grepped."""
    from rich.cells import cell_len

    table = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())


def confirm(question: str, *, yes: bool, input_is_taken: bool = False) -> None:
    """Raise unless the user agrees. With `input_is_taken`, the answer comes from the terminal itself."""
    if yes:
        return
    with contextlib.ExitStack() as stack:
        answers = sys.stdin
        if input_is_taken:
            with contextlib.suppress(OSError):
                answers = stack.enter_context(open("/dev/tty"))
        if not answers.isatty():
            raise SlotfsError(
                "Nothing was changed, since there is no terminal to ask on. To go ahead, add --yes."
            )
        if not agrees(question, answers):
            raise SlotfsError("Nothing was changed.")


def agrees(question: str, answers: TextIO | None = None) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return (answers or sys.stdin).readline().strip().lower() in ("y", "yes")

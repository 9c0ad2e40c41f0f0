"""All that commands print or ask. Names and notes pass here, so none of them can drive a terminal."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from policy.errors import SlotfsError
from policy.text import printable, printable_lines


class Output:
    """Prints at once. The daemon's `Call` collects instead, for the client to print."""

    def write(self, text: str, fd: int = 1) -> None:
        """As it is: the caller has made it safe."""
        (sys.stdout if fd == 1 else sys.stderr).write(text)

    def out(self, *lines: str) -> None:
        self.write("".join(f"{printable(line)}\n" for line in lines))

    def out_lines(self, text: str) -> None:
        self.write(printable_lines(text))

    def err(self, *lines: str) -> None:
        """For notices, which are no part of the result."""
        self.write("".join(f"{printable(line)}\n" for line in lines), 2)

    def notify(self, line: str) -> None:
        self.err(f"slotfs: {line}")

    def warn(self, warnings: Iterable[object]) -> None:
        self.err(*(f"Warning: {warning}" for warning in warnings))

    def out_json(self, value: object) -> None:
        from fsmount.cli.requests import to_json

        self.write(json.dumps(to_json(value), indent=2) + "\n")

    def out_table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """No cell is ever cut or folded, so that a path can be copied and a row can be grepped."""
        from rich.cells import cell_len

        table = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        for row in table:
            cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
            self.write("  ".join(cells).rstrip() + "\n")


TERMINAL = Output()
out, err, notify, out_json = TERMINAL.out, TERMINAL.err, TERMINAL.notify, TERMINAL.out_json


def confirm(question: str, *, yes: bool = False, input_is_taken: bool = False) -> None:
    """Raise unless the user agrees. With `input_is_taken`, the answer comes from the terminal itself."""
    if yes:
        return
    with contextlib.ExitStack() as stack:
        answers = sys.stdin
        if input_is_taken:
            with contextlib.suppress(OSError):  # Whatever the cause, there is no terminal.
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

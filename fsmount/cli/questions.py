"""What the daemon may ask of the client: its input, its files, and its user.

Nothing waits in the daemon meanwhile. The client sends the command again with the answer, so a question
survives a restart, and works through any pipe. The daemon opens no path that a caller names.
"""

import os
import stat
import sys

from fsmount.cli import client
from fsmount.cli.client import as_text
from policy.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from typing import Any


class Questions:
    def __init__(self, terminal: "dict[str, Any]", home: str | None) -> None:
        self._terminal, self._home = terminal, home
        self._spinner: AbstractContextManager[None] | None = None

    def answer(self, kind: str, arguments: "list[Any]", key: str | None, state: object) -> None:
        """Add the answer to the request: under its `key`, or if a person gives it, beside the `state`."""
        answer = getattr(self, f"_{kind}")(*arguments)
        if key is None:
            self._terminal["resumed"] = [answer, state]
        else:
            self._terminal["answers"][key] = answer

    def close(self) -> None:
        """Take any sign of progress off the terminal."""
        if self._spinner:
            self._spinner.__exit__(None, None, None)
            self._spinner = None

    def _input(self, most: int, secret_prompt: str | None) -> str:
        if secret_prompt and sys.stdin.isatty():
            import getpass

            return as_text(os.fsencode(getpass.getpass(secret_prompt)))
        return as_text(sys.stdin.buffer.read(most))

    def _environment(self) -> dict[str, str]:
        return {as_text(name): as_text(value) for name, value in os.environb.items()}

    def _file(self, path: str, reach: int) -> tuple[int, str, str]:
        """Its size, and all of it; or of a file larger than twice `reach`, its two ends."""
        try:
            with open(_local(path), "rb") as file:
                st = os.fstat(file.fileno())
                if not stat.S_ISREG(st.st_mode) or st.st_size <= 2 * reach:
                    return len(data := file.read(2 * reach + 1)), as_text(data[: 2 * reach]), ""
                start, end = (os.pread(file.fileno(), reach, at) for at in (0, st.st_size - reach))
                return st.st_size, as_text(start), as_text(end)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Name a readable file.") from None

    def _path(self, given: str, tops: list[str]) -> tuple[str, bool, bool, bool]:
        """The real path, except that no link is followed within `tops`. Then whether its first name
        exists, whether it does itself, and whether it is a folder.
        """
        path = os.path.abspath(os.path.expanduser(given := _local(given)))
        parts, inside = path.split("/"), tuple(f"{_local(top)}/" for top in tops)
        for length in range(2, len(parts) + 1):
            if f"{(start := os.path.realpath('/'.join(parts[:length])))}/".startswith(inside):
                path = "/".join([start, *parts[length:]])
                break
        else:
            path = os.path.realpath(path)
        exists = os.path.lexists(given.partition("/")[0]), os.path.lexists(given), os.path.isdir(given)
        return as_text(os.fsencode(path)), *exists

    def _progress(self, first: str) -> str:
        """Returns a name under which the daemon is to keep the line up to date."""
        from fsmount.cli.progress import showing

        name = os.urandom(8).hex()
        self._spinner = showing(lambda: client.ask("getprogress", {"name": name}, home=self._home) or first)
        self._spinner.__enter__()
        return name

    def _confirm(self, question: str, input_is_taken: bool) -> bool:
        from fsmount.cli.output import confirm

        confirm(question, input_is_taken=input_is_taken)
        return True

    def _choose(self, choices: list[str]) -> str:
        """The end of the input is the last choice."""
        while True:
            try:
                answer = input(", ".join(f"[{one[0]}]{one[1:]}" for one in choices) + "? ").strip().lower()
            except EOFError:
                return choices[-1]
            for choice in choices:
                if answer in (choice, choice[0]):
                    return choice

    def _edit(self, text: str) -> tuple[str, str | None]:
        """The text as the user leaves it in their editor, and how the editor has failed, if it has."""
        import subprocess
        import tempfile

        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        # In RAM, since a remote memory's text must never reach the disk in clear.
        with tempfile.TemporaryDirectory("", "slotfs-", "/dev/shm") as folder:
            with open(path := f"{folder}/proposal.md", "w", encoding="utf-8") as file:
                file.write(text)
            if status := subprocess.run(["sh", "-c", f'{editor} "$1"', "sh", path]).returncode:
                return text, f"`{editor}` exited with {status}"
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return file.read(), None


def _local(path: str) -> str:
    """From how it travels to how this process spells it."""
    return os.fsdecode(path.encode(errors="surrogateescape"))

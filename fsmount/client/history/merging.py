"""Git's three-way merge, on texts that never touch a disk."""

import contextlib
import re
import secrets
import subprocess

from backends import syscalls
from backends.anchor import closing, path_of
from policy.history.merging import CannotUndo, Clash


def merge(before: bytes, after: bytes, now: bytes) -> list[bytes | Clash]:
    # A label that no text holds tells git's markers from lines that only look like them.
    label = secrets.token_hex(16)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(closing(syscalls.memfd_create("slotfs"))) for _ in range(3)]
        for fd, text in zip(files, (before, after, now), strict=True):
            with open(fd, "wb", closefd=False) as file:
                file.write(text)
        size = 1 + max(
            [6, *(len(run) for text in (before, after, now) for run in re.findall(rb"(?m)^=+", text))]
        )
        command = ["git", "merge-file", "--stdout", "--diff3", f"--marker-size={size}", *["-L", label] * 3]
        try:
            done = subprocess.run(
                [*command, *map(path_of, files)], capture_output=True, pass_fds=files, cwd="/"
            )
        except FileNotFoundError:
            raise CannotUndo("merging needs git, which is not on PATH") from None
    if not 0 <= done.returncode <= 127:
        raise CannotUndo(f"git could not merge it: {done.stderr.decode(errors='replace').strip()}")
    end = rf" {label}\r?\n"
    clash = rf"(?ms)^<{{{size}}}{end}(.*?)^\|{{{size}}}{end}(.*?)^={{{size}}}\r?\n(.*?)^>{{{size}}}{end}"
    pieces = re.split(clash.encode(), done.stdout)
    parts: list[bytes | Clash] = [pieces[0]]
    for at in range(1, len(pieces), 4):
        parts += [(pieces[at], pieces[at + 1], pieces[at + 2]), pieces[at + 3]]
    return parts

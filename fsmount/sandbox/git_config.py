"""Reading one of git's config files, and changing it to what a run may leave there."""

import os
import shutil
from pathlib import Path

from backends import syscalls
from backends.git.repository import Repository
from policy.runs.git_settings import may_outlast


def entries(file: str | Path) -> list[tuple[str, str]]:
    """Each key with its value, without those of included files. Raises GitError."""
    rows = (row.partition("\n") for row in _git_config(file, "--null", "--list").split("\0") if row)
    return [(key, value) for key, _, value in rows]


def take_harmless(draft: Path, old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Make the harmless ones of the changes from `old` to `new` in `draft`. Returns the others' keys."""
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    kept = [key for key in changed if may_outlast(key, old, new)]
    for key in kept:
        if key in new:
            _git_config(draft, "--replace-all", "--", key, new[key])
        elif key in dict(entries(draft)):
            _git_config(draft, "--unset-all", "--", key)
    return sorted(set(changed) - set(kept))


def save_harmless(config: Path, draft: Path, old: dict[str, str], new: dict[str, str]) -> list[str]:
    """The same for a repository's `config`, under git's lock. No run may be able to write `draft`."""
    lock = config.with_suffix(".lock")
    lock.touch(0o600, exist_ok=False)
    try:
        shutil.copyfile(config, draft)
        dropped = take_harmless(draft, old, new)
        # In place: a rename would take the read-only mount off the config in every other run.
        with open(os.open(config, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            syscalls.reserve(file.fileno(), draft.stat().st_size)  # Or a full disk would tear it.
            file.write(draft.read_bytes())
            file.truncate()
    finally:
        lock.unlink()
    return dropped


def _git_config(file: str | Path, *arguments: str) -> str:
    # With `hooks`, since this runs none, and turning them off costs a process.
    return Repository("/").git("config", "--file", str(file), *arguments, hooks=True)

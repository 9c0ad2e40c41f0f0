"""Reading one of git's config files, and changing it to what a run may leave there."""

import os
import shutil
from pathlib import Path

from backends import syscalls
from backends.git.repository import Repository
from policy.runs.git_settings import Settings, may_outlast


def settings_in(file: str | Path) -> Settings:
    """Without those of included files. Raises GitError."""
    settings: dict[str, list[str]] = {}
    for row in filter(None, _git_config(file, "--null", "--list").split("\0")):
        key, _, value = row.partition("\n")
        settings.setdefault(key, []).append(value)
    return settings


def take_harmless(draft: Path, old: Settings, new: Settings) -> list[str]:
    """Make the harmless ones of the changes from `old` to `new` in `draft`. Returns the others' keys."""
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    kept = [key for key in changed if may_outlast(key, old, new)]
    for key in kept:
        for number, value in enumerate(new.get(key, ())):
            _git_config(draft, "--add" if number else "--replace-all", "--", key, value)
        if key not in new and key in settings_in(draft):
            _git_config(draft, "--unset-all", "--", key)
    return sorted(set(changed) - set(kept))


def save_harmless(config: Path, draft: Path, old: Settings, new: Settings) -> list[str]:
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

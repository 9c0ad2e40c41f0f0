"""Letting git track a branch in a run that cannot write the repository's config.

The run sees a copy of the config, which our wrapper of git keeps up to date. Afterwards the real config
takes each branch's upstream from that copy, and nothing else: other settings can make git run a program.
"""

import contextlib
import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from backends.git.repository import Repository
from fsmount.sandbox.checkouts import script, write_program
from policy.errors import SlotfsError


@contextlib.contextmanager
def wrapped_git(
    common_dir: str, files: str, place: str, environment: dict[str, str], notify: Callable[[str], None]
) -> Iterator[list[str]]:
    """Yields arguments for bubblewrap. The run has `files` at `place`. Adds to the `environment`."""
    git, bash = (shutil.which(name, path=environment["PATH"]) for name in ("git", "bash"))
    config, copy, before = Path(common_dir, "config"), Path(files, "config"), Path(files, "config.before")
    if not git or not bash or not config.is_file():
        yield []
        return
    for file in (before, copy):
        shutil.copyfile(config, file)
    wrapper = script("git_wrapper.sh", git=os.path.abspath(git), place=place, common=common_dir)
    write_program(Path(files, "bin/git"), f"#!{bash} -p\n{wrapper}")  # With -p, bash reads no $BASH_ENV.
    environment["PATH"] = f"{place}/bin:{environment['PATH']}"
    yield ["--bind", str(copy), f"{place}/config", "--ro-bind", str(copy), str(config)]
    if not filecmp.cmp(before, copy, shallow=False):
        try:
            if dropped := _keep_upstreams(config, Path(files, "draft"), _settings(before), _settings(copy)):
                notify(f"These git settings ended with the run: {', '.join(dropped)}. Set them if you want.")
        except (OSError, SlotfsError) as error:
            notify(f"The upstreams that the run set were not saved. Set them with `git branch -u`. {error}")


def _keep_upstreams(config: Path, draft: Path, old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Copy changed upstreams into `config`. Returns the other keys that the run has added or changed."""
    changed = sorted(key for key in old | new if old.get(key) != new.get(key))
    remotes = {".", *(found[1] for key in old if (found := re.fullmatch(r"remote\.(.*)\.url", key)))}
    kept = [
        key
        for key in changed
        if fnmatchcase(key, "branch.*.merge")
        or (fnmatchcase(key, "branch.*.remote") and new.get(key, ".") in remotes)
        or (fnmatchcase(key, "branch.*.rebase") and new.get(key, "true") == "true")
    ]
    lock = config.with_suffix(".lock")  # Other runs can write beside the config, so it is not our draft.
    lock.touch(0o600, exist_ok=False)
    try:
        shutil.copyfile(config, draft)
        for key in kept:
            if key in new:
                _git_config(draft, "--replace-all", key, new[key])
            elif key in _settings(draft):
                _git_config(draft, "--unset-all", key)
        # In place: a rename would take the read-only mount off the config in every other run.
        with open(config, "r+b") as file:
            file.write(draft.read_bytes())
            file.truncate()
    finally:
        lock.unlink()
    return [key for key in changed if key in new and key not in kept]


def _settings(file: Path) -> dict[str, str]:
    entries = (entry.partition("\n") for entry in _git_config(file, "--null", "--list").split("\0") if entry)
    return {key: value for key, _, value in entries}


def _git_config(file: Path, *arguments: str) -> str:
    return Repository("/").git("config", "--file", str(file), *arguments)

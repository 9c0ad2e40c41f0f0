"""Hooks that make a checkout in a run fail whole, where it would have to change read-only files."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from backends.git.repository import GitError, Repository, add_settings, setting
from fsmount.sandbox.view import View
from policy.names import is_within

GIT_PLACE = "/run/slotfs-git"
"""Where a run has our hooks and our wrapper of git, if it needs them."""

_SETTINGS_REMEDY = (
    "it would change memory, skills, hooks or an agent's settings, which a run cannot. Use git worktree add,"
    " or ask the owner to do it."
)
_SUBFOLDER_REMEDY = (
    "it would change files that are read-only in this run. Use git worktree add, or ask the owner to start"
    " the run in {top}."
)


def guard_checkouts(
    view: View, work_tree: str | None, kept: Collection[str], files: str, environment: dict[str, str]
) -> None:
    """Guard the git backends' repositories, and the run's `work_tree`, in which `kept` paths cannot change.

    Writes in `files`, which the run has at GIT_PLACE, and adds to the `environment`.
    """
    for number, top in enumerate({*view.repositories, *filter(None, [work_tree])}):
        repository = Repository(top)
        try:
            own_hooks = os.path.join(top, repository.git("rev-parse", "--git-path", "hooks", hooks=True))
            git_dir = repository.git("rev-parse", "--absolute-git-dir")
            hooks_off = " ".join(repository.config_hooks_off())
        except GitError:
            continue
        _write_hooks(Path(files, str(number)), _guard(view, top, kept, own_hooks, hooks_off), own_hooks)
        hooks = f"{GIT_PLACE}/{number}"
        Path(files, f"{number}.config").write_text(f"[core]\nhooksPath = {hooks}\n")
        # Git reads the folder as a pattern, and allows no line break in a key.
        pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", git_dir).replace("\n", "?")
        add_settings(environment, [setting(f"includeIf.gitdir:{pattern}.path", f"{hooks}.config")])


def script(name: str, **variables: str) -> str:
    """The shell script of that name beside this module, with these variables set."""
    assignments = "".join(f"{variable}={shlex.quote(value)}\n" for variable, value in variables.items())
    return assignments + Path(__file__).with_name(name).read_text()


def write_program(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(os.fsencode(text))
    path.chmod(0o755)


def _guard(view: View, top: str, kept: Collection[str], own_hooks: str, hooks_off: str) -> str:
    """The text of checkout_guard.sh for the work tree at `top`."""

    def call(magic: str, paths: Sequence[str]) -> str:
        inner = (os.path.relpath(path, top) for path in paths if is_within(path, top))
        return '"$@" ' + shlex.join(f":({magic}){path}" for path in inner)

    fixed = [*view.repositories.get(top, ()), *kept]
    fixed = sorted(path for path in fixed if is_within(path, top) and "/.git/" not in f"{path[len(top) :]}/")
    calls = [call("literal", fixed)] if fixed else ["true"]
    calls += [] if view.can_write(top) else [call("literal,exclude", view.given)]
    remedy = _SETTINGS_REMEDY if view.can_write(top) else _SUBFOLDER_REMEDY.format(top=top)
    guard = script("checkout_guard.sh", top=top, own_hooks=own_hooks, hooks_off=hooks_off, remedy=remedy)
    return f"#!/bin/sh\nfor_read_only() {{ {'; '.join(calls)}; }}\n{guard}"


def _write_hooks(folder: Path, guard: str, own_hooks: str) -> None:
    """Fill `folder` with the guard, and with scripts that pass on to the repository's own hooks."""
    for name in os.listdir(own_hooks) if os.path.isdir(own_hooks) else ():
        if os.access(f"{own_hooks}/{name}", os.X_OK):
            write_program(folder / name, f'#!/bin/sh\nexec {shlex.quote(f"{own_hooks}/{name}")} "$@"\n')
    for name in ("pre-change", "post-checkout", "post-merge"):
        write_program(folder / name, guard)

"""Asking git about a repository, and telling it what to do."""

import functools
import os
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from policy.errors import SlotfsError
from policy.names import is_within
from policy.text import one_line

# Set by git for its hooks, from which we may be called. They would lead to another index or work tree.
_PLACE_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_OWN_OPTIONS = (
    "--literal-pathspecs",
    *("-c", "core.fsmonitor=false"),
    *("-c", "core.safecrlf=false"),
    *("-c", f"core.hooksPath={os.devnull}"),
)
# Git refuses to take paths literally while one of these is set.
_PATHSPEC_VARIABLES = ("GIT_GLOB_PATHSPECS", "GIT_ICASE_PATHSPECS")
_USUAL_BASES = ("main", "master", "trunk")
_PLAIN_PATCH = ("--patch", "--no-color", "--no-ext-diff", "--no-textconv", "--output-indicator-new=>")


class GitError(SlotfsError):
    pass


class Branch(NamedTuple):
    name: str
    commit: str


class Repository:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if k not in _PLACE_VARIABLES}

    def git(self, *arguments: str, feed: str = "", hooks: bool = False) -> str:
        """Run git, and return its output without the last newline. Raises GitError.

        No hook runs without `hooks`. With it, git gets none of our options, which it would pass on to them.
        """
        options, environment = ((), self.environment) if hooks else (_OWN_OPTIONS, self._own_environment)
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *options, *arguments],
                input=os.fsencode(feed),
                capture_output=True,
                env=environment,
            )
        except FileNotFoundError:
            raise GitError("git is not on PATH. Install it.") from None
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace")).rstrip(".")
            raise GitError(f"`git {arguments[0]}` failed: {said}.")
        return os.fsdecode(done.stdout).removesuffix("\n")

    @functools.cached_property
    def _own_environment(self) -> dict[str, str]:
        environment = {k: v for k, v in self.environment.items() if k not in _PATHSPEC_VARIABLES}
        add_settings(environment, self.config_hooks_off())
        return environment

    def config_hooks_off(self) -> list[str]:
        """Settings that disable each hook in git's config: git 2.54 runs those despite `core.hooksPath`."""
        keys = self.git("config", "--list", "--name-only", "--null", hooks=True).split("\0")
        hooks = {key.removesuffix(".event") for key in keys if re.fullmatch(r"hook\..*\.event", key)}
        return [setting(f"{hook}.enabled", "false") for hook in hooks]

    def refs(self, prefix: str = "refs/") -> dict[str, str]:
        """The commit of each ref that starts with `prefix`, by the rest of its name."""
        listing = self.git("for-each-ref", "--format=%(objectname) %(refname)")
        rows = (row.partition(" ") for row in listing.split("\n"))
        return {ref.removeprefix(prefix): commit for commit, _, ref in rows if ref.startswith(prefix)}

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self.git("rev-list", "-1", older, f"^{newer}", "--")

    def remote(self) -> str | None:
        names = self.git("remote").split()
        return "origin" if "origin" in names else next(iter(names), None)

    def base(self, heads: dict[str, str], prefix: str, declared: str | None = None) -> Branch | None:
        """The main branch among `heads`, or None if several could be. `declared` is the remote's HEAD."""
        plain = [name for name in heads if not name.startswith(prefix)]
        configured = self.git("config", "--default", "", "init.defaultBranch")
        names = (declared, configured, *_USUAL_BASES, *(plain if len(plain) == 1 else ()))
        return next((Branch(name, heads[name]) for name in names if name and name in plain), None)

    def is_merged(self, commit: str, base: str, folders: Sequence[str]) -> bool:
        """Whether `commit` is in `base`: as an ancestor, or line for line after a squash or rebase."""
        if self.is_ancestor(commit, base):
            return True
        has_base_moved = self.git("log", "-1", "--format=%H", f"{commit}..{base}", "--", *folders)
        if not has_base_moved or self.changes_outside(base, commit, folders):
            return False
        adding = _added_lines(self.git("diff", *_PLAIN_PATCH, f"{base}...{commit}", "--"))
        had = _added_lines(self.git("log", *_PLAIN_PATCH, "--format=", f"{commit}..{base}", "--", *folders))
        return bool(adding) and adding <= had

    def changes_outside(self, base: str, commit: str, folders: Sequence[str]) -> list[str]:
        """What merging `commit` would change outside `folders`."""
        options = ("--name-only", "--no-renames", "--ignore-submodules=none", "-z")
        paths = self.git("diff", *options, f"{base}...{commit}", "--").split("\0")[:-1]
        return [path for path in paths if not any(is_within(path, folder) for folder in folders)]


def setting(key: str, value: str) -> str:
    """An entry of GIT_CONFIG_PARAMETERS. Unlike `git -c`, that allows an `=` in the key."""
    return "=".join("'" + text.replace("'", "'\\''") + "'" for text in (key, value))


def add_settings(environment: dict[str, str], settings: Sequence[str]) -> None:
    # Not GIT_CONFIG_KEY_n: agent programs drop variables with KEY in their names, and git then fails.
    if joined := " ".join(filter(None, [environment.get("GIT_CONFIG_PARAMETERS"), *settings])):
        environment["GIT_CONFIG_PARAMETERS"] = joined


def _added_lines(patch: str) -> set[str]:
    return {line[1:].strip() for line in patch.split("\n") if line.startswith(">")} - {""}

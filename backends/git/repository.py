"""Asking git about a repository, and telling it what to do."""

import os
import subprocess
from typing import NamedTuple

from policy.errors import SlotfsError
from policy.text import one_line

# Set by git for its hooks, from which we may be called. They would lead to another index or work tree.
_PLACE_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_USUAL_BASES = ("main", "master")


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
        """Its output, without the last newline. Raises GitError."""
        settings = ["-c", "core.fsmonitor=false", *([] if hooks else ["-c", f"core.hooksPath={os.devnull}"])]
        try:
            done = subprocess.run(
                ["git", "--literal-pathspecs", "-C", self.folder, *settings, *arguments],
                input=os.fsencode(feed),
                capture_output=True,
                env=self.environment,
            )
        except FileNotFoundError:
            raise GitError("git is not on PATH. Install it.") from None
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace")).rstrip(".")
            raise GitError(f"`git {arguments[0]}` failed in {self.folder}: {said}.")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def refs(self, prefix: str = "refs/") -> dict[str, str]:
        """Commits by the rest of their ref's name."""
        rows = (
            row.partition(" ")
            for row in self.git("for-each-ref", "--format=%(objectname) %(refname)").split("\n")
        )
        return {ref.removeprefix(prefix): commit for commit, _, ref in rows if ref.startswith(prefix)}

    def any_branch_has(self, path: str) -> bool:
        commits = set(self.refs().values())
        found = self.git("cat-file", "--batch-check=found", feed="".join(f"{c}:{path}\n" for c in commits))
        return "found" in found.split("\n")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self.git("rev-list", "-1", older, f"^{newer}", "--")

    def remote(self) -> str | None:
        names = self.git("remote").split()
        return "origin" if "origin" in names else next(iter(names), None)

    def base(self, heads: dict[str, str], declared: str | None = None) -> Branch | None:
        """The branch that others are merged into, among `heads`."""
        names = (declared, *_USUAL_BASES, self.git("branch", "--show-current"))
        return next((Branch(name, heads[name]) for name in names if name and name in heads), None)

    def changed_paths(self, base: str, commit: str) -> list[str]:
        """All that merging `commit` would bring."""
        paths = self.git(
            "diff",
            "--name-only",
            "--no-renames",
            "--ignore-submodules=none",
            "-z",
            f"{base}...{commit}",
            "--",
        )
        return paths.split("\0")[:-1]

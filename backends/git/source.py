"""The `git` backend's block."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from backends.git.repository import GitError, Repository
from policy.config.readers import Readers, Value, read_text
from policy.errors import ConfigError
from policy.names import SKILLS_FOLDER, is_within
from policy.runs.sandbox import Secrets
from policy.sources import Locator, Source


def _folder_in_repo(value: Value) -> str:
    folder = posixpath.normpath(read_text(value))
    if {"", ".", "..", ".git"} & set(folder.split("/")):
        raise ValueError('a folder inside the repository, such as "docs/memory"')
    return folder


def _branch_prefix(value: Value) -> str:
    prefix = value if isinstance(value, str) else ""
    if not re.fullmatch(r"\w[\w/.-]*", prefix) or re.search(r"\.\.|/[/.]|\.lock/", prefix):
        raise ValueError('the start of a branch name, such as "factory/learning-"')
    return prefix


@dataclass(frozen=True)
class GitSource(Source):
    """A slot in a repository's work tree. The folders are relative to it."""

    type: ClassVar[str] = "git"
    settings: ClassVar[Readers] = {
        "repo": read_text,
        "branch_prefix": _branch_prefix,
        "dir": _folder_in_repo,
        "skills": _folder_in_repo,
    }

    repo: str
    dir: str = ".factory/memory"
    skills: str = ".claude/skills"
    branch_prefix: str = "factory/learning-"

    @classmethod
    def from_block(cls, settings: Mapping[str, Any], where: Callable[[str], str]) -> Source:
        if "repo" not in settings:
            raise ConfigError(where(""), "`repo` is missing", 'Add repo = "PATH", the top of a git work tree')
        source = cls(declared_at=where("repo"), **settings)
        overlaps = is_within(source.dir, source.skills) or is_within(source.skills, source.dir)
        if overlaps and source.skills != f"{source.dir}/{SKILLS_FOLDER}":
            remedy = f'Keep them apart, or write skills = "{source.dir}/{SKILLS_FOLDER}"'
            raise ConfigError(where(""), "`dir` and `skills` overlap", remedy)
        return source

    def located(self, locator: Locator) -> Self:
        source = replace(self, repo=locator.real(self.repo))
        source._check_work_tree()
        return source

    def _check_work_tree(self) -> None:
        """Raises ConfigError if the work tree cannot hold the memory. Blocks."""
        where = self.declared_at
        if not os.path.lexists(f"{self.repo}/.git"):
            cause = f"{self.repo} is not the top of a git work tree"
            raise ConfigError(where, cause, "Clone the repository there, or mend the path")
        for setting, folder in (("dir", self.path), ("skills", self.skills_path)):
            if (real := os.path.realpath(folder)) != folder:
                remedy = f'Name the real folder: {setting} = "{os.path.relpath(real, self.repo)}"'
                raise ConfigError(where, f"{folder} leads through a symlink", remedy)
        try:
            files = Repository(self.repo).git("ls-files", "-t", "--", self.dir, self.skills).split("\n")
        except GitError as error:
            raise ConfigError(where, str(error).rstrip("."), "Mend that") from None
        if any(file.startswith("S ") for file in files):
            remedy = f"Run there: git sparse-checkout add {self.dir} {self.skills}"
            raise ConfigError(where, f"the sparse checkout of {self.repo} leaves the memory out", remedy)

    @property
    def path(self) -> str:
        return f"{self.repo}/{self.dir}"

    @property
    def skills_path(self) -> str:
        return f"{self.repo}/{self.skills}"

    @property
    def folders(self) -> Sequence[str]:
        return self.path, self.skills_path

    def secrets(self) -> Secrets:
        return Secrets(repositories=[(self.repo, self.folders)])

    def in_repo(self, path: str) -> str:
        """The repository's path for a `path` of the slot."""
        top, slash, rest = path.partition("/")
        return self.skills + slash + rest if top == SKILLS_FOLDER else f"{self.dir}/{path}"

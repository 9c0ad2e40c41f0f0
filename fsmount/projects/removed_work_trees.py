"""Whose work tree a folder was, once it is gone. All here may block."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from backends.git.repository import GitError
from backends.store import Store
from fsmount.host.births import birth_of_folder, time_of
from fsmount.host.worktrees import ancestors, find_work_tree
from fsmount.programs.transcripts import start_of
from fsmount.projects.occupants import Occupants, folder_digest
from fsmount.projects.repository import ProjectRepository, repository_at
from fsmount.projects.requests import FindFormerProject
from policy.project_identity import Occupant, remote_key
from policy.text import decode
from policy.units import KIB, MIB

_FACT = "work tree/"
_COMMON_BRANCH = re.compile(r"HEAD|main|master|trunk|dev|develop|development|staging|production|release|next")
_BRANCH = re.compile(
    r"^(?:refs/heads/|refs/remotes/[^/]+/|merge |Merge branch '|Merge pull request \S+ from [^/]+/)"
    r"([^\s:']+)",
    re.MULTILINE,
)


class RemovedWorkTrees:
    def __init__(self, store: Store, occupants: Occupants) -> None:
        self._db, self._occupants = store.db, occupants

    def note(self, folder: str) -> None:
        """Remember the linked work trees that the repository at `folder` has now."""
        tree = find_work_tree(folder)
        for top in listed_work_trees(tree.common_dir) if tree and tree.common_dir else ():
            with contextlib.suppress(OSError):
                if (linked := find_work_tree(top)) and linked.top == top != linked.main_top:
                    known = self._known(top)
                    if not known or known[-1][1] != linked.main_top:
                        known.append((os.stat(f"{top}/.git").st_mtime, linked.main_top))
                        self._db.set_fact(_FACT + folder_digest(top), json.dumps(known))

    def _known(self, top: str) -> list[tuple[float, str]]:
        """Since when it has been a work tree of which main one."""
        return list(json.loads(self._db.fact(_FACT + folder_digest(top)) or "[]"))

    def in_main_tree(self, folder: str, time: float) -> str:
        """For a folder that was in a noted work tree at that time, its like in the main one. Else itself."""
        for top in ancestors(folder):
            if not (known := self._known(top)):
                continue
            main = next((main for since, main in reversed(known) if since <= time + 1), known[0][1])
            is_replaced = (
                main != known[-1][1]
                if os.path.isfile(f"{top}/.git")
                else time < time_of(birth_of_folder(top))
            )
            if is_replaced or not os.path.lexists(top):
                return main + folder[len(top) :]
        return folder

    def guess(self, asked: FindFormerProject) -> str | None:
        """The mission, by the best sign that there is. None if that points at several."""
        gone = [one for one in ancestors(asked.folder) if not os.path.lexists(one)]
        projects = [one for one in self._occupants.all() if not one.until]
        repositories = [(one, found) for one in projects if (found := repository_at(one.folder))]

        def where(test: Callable[[Occupant, ProjectRepository], object]) -> set[str]:
            """Of a repository with several projects, only the one that has the folder."""
            found = [one for one, repository in repositories if test(one, repository)]
            inner = [
                one
                for one in found
                if one.identity.prefix and f"{one.identity.prefix}/" in f"{asked.folder}/"
            ]
            return {one.mission for one in inner or found if inner or not one.identity.prefix}

        def signs() -> Iterator[set[str]]:
            yield where(lambda _, repository: {*gone} & {*listed_work_trees(repository.common_dir)})
            yield {mission for one in gone for (mission,) in self._missions_of_runs_in(one)}
            remotes = tuple("/" + remote_key(url, "/").lstrip("/").lower() for url in asked.remotes)
            yield where(lambda one, _: f"/{one.identity.remote}".lower().endswith(remotes))
            commits = [commit for commit in asked.commits if re.fullmatch("[0-9a-f]{40,64}", commit)]
            yield where(
                lambda _, repository: any(_says(repository, "cat-file", "-t", one) for one in commits)
            )
            if not (remotes or commits):  # Or those have shown it to be another repository.
                yield where(
                    lambda one, repository: _branches_of(asked, gone, one) & _branches_had(repository)
                )

        missions = next(filter(None, signs()), set()) if gone else set()
        return missions.pop() if len(missions) == 1 else None

    def _missions_of_runs_in(self, folder: str) -> list[tuple[str]]:
        query = "SELECT DISTINCT mission FROM runs WHERE instr(record, ?)"
        return self._db.query(query, f'"folder": {json.dumps(folder)}')


def _branches_of(asked: FindFormerProject, gone: list[str], project: Occupant) -> set[str]:
    """Without a name, git calls a new work tree's branch as its folder. That is a weak sign by itself."""
    name = re.escape(os.path.basename(project.top))
    is_named_for_it = any(re.search(rf"\b{name}\b", os.path.basename(one)) for one in gone)
    branches = asked.branches or (map(os.path.basename, gone) if is_named_for_it else ())
    return {branch for branch in branches if not _COMMON_BRANCH.fullmatch(branch)}


def _branches_had(repository: ProjectRepository) -> set[str]:
    """Also those that were merged, and then deleted."""
    names = _says(repository, "for-each-ref", "--format=%(refname)", "refs/heads/", "refs/remotes/")
    moves = decode(start_of(f"{repository.common_dir}/logs/HEAD", 8 * MIB)).replace("\t", "\n")
    merges = _says(repository, "rev-list", "--merges", "--format=%s", "-n2000", "HEAD", "--")
    return set(_BRANCH.findall(f"{names}\n{moves}\n{merges}"))


def _says(repository: ProjectRepository, *arguments: str) -> str:
    with contextlib.suppress(GitError, OSError):
        return repository.git(*arguments)
    return ""


def listed_work_trees(common_dir: str) -> Iterator[str]:
    """The tops of the linked ones, also of those that were deleted without git's knowing."""
    for file in Path(common_dir).glob("worktrees/*/gitdir"):
        if pointer := os.fsdecode(start_of(str(file), 8 * KIB)).strip():
            yield os.path.dirname(os.path.normpath(file.parent / pointer))

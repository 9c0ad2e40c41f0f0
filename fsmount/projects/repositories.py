"""Following the projects' repositories in the background, so that nobody has to wait for git."""

import contextlib
import os
from collections.abc import Collection, Mapping

import trio

from backends.background import Worker
from backends.git.repository import GitError
from fsmount.notes.outdated import Gone
from fsmount.projects.repository import ProjectRepository, Removals, repository_at
from policy.config.model import Config
from policy.slots import SlotSpec

_MOST_THREADS = 4


class _Follower:
    def __init__(self, folder: str, threads: trio.CapacityLimiter) -> None:
        self._folder = folder
        self._repository: ProjectRepository | None = None
        self._stamp: object = None
        self._removals: Removals = {}
        self.gone: Mapping[str, Gone] = {}
        self._merged: dict[tuple[str, str], bool] = {}
        self.unmerged = frozenset[str]()
        self.worker = Worker[None](
            lambda _: trio.to_thread.run_sync(self._look, abandon_on_cancel=True, limiter=threads)
        )

    def _look(self) -> None:
        gone, repository = {}, None
        with contextlib.suppress(GitError, OSError):
            if self._repository and self._repository.stamp() == self._stamp:
                return
            if repository := repository_at(self._folder):
                self._repository, self._stamp = repository, repository.stamp()
                gone = repository.gone_paths(self._removals)
        self.gone = {path: gone[path] for path in gone if not os.path.lexists(f"{self._folder}/{path}")}
        with contextlib.suppress(GitError, OSError):
            self.unmerged = repository.unmerged_branches(self._merged) if repository else frozenset()


class Repositories:
    def __init__(self) -> None:
        self._threads = trio.CapacityLimiter(_MOST_THREADS)
        self._followers: dict[str, _Follower] = {}

    def look_at(self, folders: Collection[str]) -> list[_Follower]:
        for folder in folders:
            if folder not in self._followers:
                self._followers[folder] = _Follower(folder, self._threads)
            self._followers[folder].worker.mark([None])
        return [self._followers[folder] for folder in folders]

    def unmerged_in(self, config: Config, mission: str) -> frozenset[str]:
        """The branches of a project that its main branch lacks, as they were last seen."""
        folders = [folder for folder, project in config.projects.items() if project.mission == mission]
        return frozenset().union(
            *(self._followers[one].unmerged for one in folders if one in self._followers)
        )

    async def gone_for(self, config: Config, memory: SlotSpec, seconds: float = 0) -> Mapping[str, Gone]:
        """As far as it is known within `seconds`. Empty for a memory that several projects share."""
        folders = {f: p.mission for f, p in config.projects.items() if p.mission in memory.missions}
        if not memory.traits.history or len(set(folders.values())) != 1:
            return {}
        followers = self.look_at(folders)
        for worker in (follower.worker for follower in followers):
            with trio.move_on_at((worker.busy_since or trio.current_time()) + seconds):
                await worker.flush()
        return next((follower.gone for follower in followers if follower.gone), {})

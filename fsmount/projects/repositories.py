"""Following the projects' repositories in the background, so that nobody has to wait for git."""

import contextlib
import os
from collections.abc import Mapping

import trio

from backends.background import Worker
from backends.git.repository import GitError
from backends.store import Store
from fsmount.host.worktrees import find_work_tree
from fsmount.notes.outdated import Gone
from fsmount.projects.repository import ProjectRepository, Removals, record_identity
from policy.config.model import Config
from policy.slots import SlotSpec

_PAUSE_SECONDS, _MOST_THREADS = 3.0, 4


def repository_at(folder: str) -> ProjectRepository | None:
    top, git_dir, common_dir = find_work_tree(folder) or (folder, None, None)
    return ProjectRepository(top, folder, git_dir, common_dir) if git_dir and common_dir else None


class _Follower:
    def __init__(self, store: Store, folder: str, threads: trio.CapacityLimiter) -> None:
        self._store, self._folder = store, folder
        self._repository: ProjectRepository | None = None
        self._stamp: object = None
        self._removals: Removals = {}
        self.gone: Mapping[str, Gone] = {}
        self.worker = Worker[None](
            lambda _: trio.to_thread.run_sync(self._look, abandon_on_cancel=True, limiter=threads)
        )

    def _look(self) -> None:
        gone = {}
        with contextlib.suppress(GitError, OSError):
            if self._repository and self._repository.stamp() == self._stamp:
                return
            if repository := repository_at(self._folder):
                self._repository, self._stamp = repository, repository.stamp()
                record_identity(self._store, self._folder, repository.identity())
                gone = repository.gone_paths(self._removals)
        self.gone = {path: gone[path] for path in gone if not os.path.lexists(f"{self._folder}/{path}")}


class Repositories:
    def __init__(self, store: Store) -> None:
        self._store, self._next_look, self._threads = store, 0.0, trio.CapacityLimiter(_MOST_THREADS)
        self._followers: dict[str, _Follower] = {}

    def _look_at(self, folder: str) -> _Follower:
        if folder not in self._followers:
            self._followers[folder] = _Follower(self._store, folder, self._threads)
        self._followers[folder].worker.mark([None])
        return self._followers[folder]

    def tick(self, config: Config) -> None:
        if trio.current_time() > self._next_look:
            self._next_look = trio.current_time() + _PAUSE_SECONDS
            for folder in config.projects:
                self._look_at(folder)

    async def gone_for(self, config: Config, memory: SlotSpec, seconds: float = 0) -> Mapping[str, Gone]:
        """As far as it is known within `seconds`. Empty for a memory that several projects share."""
        folders = {f: p.mission for f, p in config.projects.items() if p.mission in memory.missions}
        if not memory.traits.history or len(set(folders.values())) != 1:
            return {}
        followers = list(map(self._look_at, folders))
        for worker in (follower.worker for follower in followers):
            with trio.move_on_at((worker.busy_since or trio.current_time()) + seconds):
                await worker.flush()
        return next((follower.gone for follower in followers if follower.gone), {})

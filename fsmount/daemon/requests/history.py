"""Requests that read history."""

from backends.history import queries
from backends.history.database import Database, History
from fsmount import protocol
from fsmount.daemon.runs import Runs, new_id
from fsmount.routing import Router
from policy.callers import Author
from policy.history.steps import Trail
from policy.history.versions import Version, is_transient


class HistoryRequests:
    def __init__(self, router: Router[int], history: History, runs: Runs) -> None:
        self._history, self._runs = history, runs
        router.add(protocol.ListVersions, self._list_versions)
        router.add(protocol.GetTrail, self._trail)
        router.add(protocol.GetContent, self._content)
        router.add(protocol.ActAs, self._act_as)

    async def _list_versions(self, pid: int, request: protocol.ListVersions) -> list[Version]:
        author, within = await self._runs.author_of(request.run) if request.run else None, request.within

        def is_shown(version: Version) -> bool:
            return not request.tidy or version.place == within or not is_transient(version.path)

        return await self._history.read(
            lambda db: queries.search(db, within, author, request.limit, is_shown)
        )

    async def _trail(self, pid: int, request: protocol.GetTrail) -> Trail:
        author = await self._runs.author_of(request.run)

        def read(db: Database) -> Trail:
            versions = queries.trail(db, author)
            return Trail(author, versions, queries.bases(db, versions), queries.undos(db))

        return await self._history.read(read)

    async def _content(self, pid: int, request: protocol.GetContent) -> bytes | None:
        return await self._history.read(lambda db: queries.content_of_version(db, request.version))

    async def _act_as(self, pid: int, request: protocol.ActAs) -> str:
        name = request.prefix + new_id()[:6]
        self._runs.hold(pid, Author("owner", None, name))
        return name

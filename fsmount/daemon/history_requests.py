"""What the owner's commands may ask of history."""

import base64

from backends.history import forgetting, queries
from backends.history.database import Database
from fsmount.daemon.runs import new_id
from fsmount.daemon.service import Service
from policy.callers import Author
from policy.versions import Version


class HistoryRequests:
    """Each public method is a request. `pid` is the process that sent it."""

    def __init__(self, service: Service, pid: int) -> None:
        self._service = service
        self._history = service.history
        self._pid = pid

    async def memories(self) -> dict[str, int]:
        """Each memory's address, with the size of the largest file that its history keeps."""
        await self._service.refresh_config()
        return {
            address: spec.rules.history_max_file
            for address, spec in self._service.tree.config.memories.items()
        }

    async def versions(
        self, slot: str | None, path: str, run: str | None, limit: int | None
    ) -> list[Version]:
        """The newest `limit`, oldest first."""
        author = await self._service.author_of_run(run) if run else None
        return await self._history.run(lambda db: queries.search(db, slot, path, author, limit), slow=True)

    async def trail(self, run: str) -> tuple[Author | None, list[Version]]:
        """All versions of each path that the run changed, and of wherever those were moved afterwards."""
        author = await self._service.author_of_run(run)
        return author, await self._history.run(lambda db: queries.trail(db, author), slow=True)

    async def content(self, version: int) -> str | None:
        data = await self._history.run(lambda db: queries.content_of_version(db, version), slow=True)
        return None if data is None else base64.b64encode(data).decode()

    async def act_as(self, prefix: str) -> str:
        """Give the sender's changes a run id, by which they can be undone."""
        name = prefix + new_id()[:6]
        self._service.runs.hold(self._pid, Author("owner", None, name))
        return name

    async def redact(self, slot: str, path: str, version: int | None, dry_run: bool) -> list[Version]:
        """Returns the versions that lose their content."""

        def chosen(db: Database) -> list[Version]:
            if version is None:
                return forgetting.past_of(db, slot, path)
            return [found for found in queries.of_path(db, slot, path) if found.id == version]

        if dry_run:
            return await self._history.run(lambda db: forgetting.holders(db, chosen(db)), slow=True)
        return await self._history.rewrite(lambda db: forgetting.redact(db, chosen(db)), scrub=True)

"""`activity/<mission>.md`."""

import errno
import stat
import time

import trio

from fsmount.conversations.catalog import last_import, pages_of
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.activity import work_since
from fsmount.history.database import Database, History
from fsmount.history.reports import activity_page
from fsmount.vfs.synthetic.base import Text
from policy.addresses import SlotPath
from policy.callers import Caller
from policy.errors import Refusal
from policy.units import DAY

_FRESH_SECONDS = 10.0


class ActivityPage(Text):
    mode = stat.S_IFREG | 0o400

    def __init__(self, core: Core, mission: str) -> None:
        super().__init__(self._page)
        self._core, self._mission = core, mission
        self._made_of: object = None
        self._text, self._fresh_until = b"", 0.0

    async def _page(self, reader: Caller | None) -> bytes:
        """One `cat` asks for it several times. So it is kept for a moment, unless its sources change."""
        core, history, mission = self._core, self._core[History], self._mission
        memories = [spec for spec in core.slots.config.memories.values() if mission in spec.missions]
        places, since = [SlotPath(spec.address) for spec in memories], time.time() - 7 * DAY
        await history.catch_up(trusts_notices=True)
        waiting = [str(one) for one in await core.tree.pending() if SlotPath(one.slot) in places]
        imported = last_import(core.store.home, mission)
        made_of = await history.run(queries.latest_id), history.epoch, memories, waiting, imported

        def render(db: Database) -> bytes:
            week = work_since(db, core.store, places, since, memories)
            talks = [page for page in pages_of(core.store.home, mission) if page.head.ended >= since]
            return activity_page(mission, week, waiting, talks).encode()

        if made_of != self._made_of or trio.current_time() > self._fresh_until:
            self._text = await history.read(render)
            self._made_of, self._fresh_until = made_of, trio.current_time() + _FRESH_SECONDS
        return self._text

    def check_read(self, caller: Caller) -> None:
        if not caller.is_owner:
            raise Refusal(errno.EACCES, self.path, "This page is the owner's", "Read the notes themselves")

"""`activity/<mission>.md`."""

import errno
import stat
import time

from fsmount.daemon.core import Core
from fsmount.history.activity import work_since
from fsmount.history.database import History
from fsmount.history.reports import activity_page
from fsmount.vfs.synthetic.base import Text
from policy.addresses import SlotPath
from policy.callers import Caller
from policy.errors import Refusal
from policy.units import DAY


class ActivityPage(Text):
    mode = stat.S_IFREG | 0o400

    def __init__(self, core: Core, mission: str) -> None:
        async def render(reader: Caller | None) -> bytes:
            memories = [spec for spec in core.slots.config.memories.values() if mission in spec.missions]
            places, since = [SlotPath(spec.address) for spec in memories], time.time() - 7 * DAY
            await core[History].catch_up(trusts_notices=True)
            week = await core[History].read(lambda db: work_since(db, core.store, places, since, memories))
            waiting = [one for one in await core.tree.pending() if SlotPath(one.slot) in places]
            return activity_page(mission, week, waiting).encode()

        super().__init__(render)

    def check_read(self, caller: Caller) -> None:
        if not caller.is_owner:
            raise Refusal(errno.EACCES, self.path, "This page is the owner's", "Read the notes themselves")

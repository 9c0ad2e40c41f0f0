"""A conversation's page has a version only once it is deleted. It is redacted and restored as a page."""

import contextlib
from collections.abc import Iterable

from backends.interface import Metadata
from fsmount.conversations import pages
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.recording import Capture
from fsmount.vfs.slots.changes import Changed
from fsmount.vfs.slots.slot import Observer, Slot
from policy.edits import Kind
from policy.redacting import Secret
from policy.text import decode
from policy.versions import Version


class PageDater(Observer):
    """A page's mtime is its conversation's end, so a restored one gets that back."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        slot.on(Changed, self._changed)

    async def _changed(self, change: Changed) -> None:
        if ended := pages.parse_head(decode((change.data or b"")[: pages.LARGEST_HEAD])).ended:
            with contextlib.closing(await self._slot.backend.hold(change.path)) as page:
                await page.change(Metadata(mtime_ns=int(ended * 1e9)))


def redacted_pages(
    db: Database, versions: Iterable[Version], secret: Secret
) -> tuple[dict[int | None, Capture], dict[str, str]]:
    """The clean twins of the contents that hold the secret, and new names for those that were made of it."""
    twins, renamed = {}, {}
    for version in versions:
        old = decode(queries.content_of_version(db, version.id) or b"")
        if (new := pages.redacted_page(old, secret.text)) != old:
            twins[version.content] = Capture.of(Kind.FILE, 0, new.encode())
            if (head := pages.parse_head(new)).title != pages.parse_head(old).title:
                renamed[version.path] = pages.page_name(head)
    return twins, renamed

"""Finding a memory's skills, for the context, `status` and `check`."""

import errno
import stat
from collections.abc import Sequence

import trio

from fsmount.context.skills import Catalogue, candidates, catalogue, is_looked_at
from fsmount.notes.front_matter import FRONT_BYTES
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy.addresses import SlotPath
from policy.names import SKILLS_FOLDER, is_within
from policy.notes.encoding import whole_characters
from policy.notes.warnings import NoteWarning, unreadable_skill
from policy.remote import RemoteError

# Links to folders that hold more such links can multiply without end.
_MOST_LINKED_FOLDERS = 10_000


async def skills_of(slot: Slot) -> Catalogue:
    if not slot.traits.history or not slot.backend.health().is_listed:
        return Catalogue()
    search = _Search(slot)
    await search.enter(SKILLS_FOLDER, SKILLS_FOLDER, ())
    starts = {
        path: start for path in candidates(search.files) if (start := await search.read(path)) is not None
    }
    found = Catalogue()
    if starts:
        found = await trio.to_thread.run_sync(catalogue, slot.spec.address, starts, slot.spec.rules)
    return found._replace(faults=(*found.faults, *search.faults))


def with_faults(warnings: Sequence[NoteWarning], skills: Catalogue) -> list[NoteWarning]:
    """`warnings`, then the skills' faults that are not among them yet, as a wrong encoding may be."""
    known = {(warning.path, warning.kind) for warning in warnings}
    return [*warnings, *sorted(fault for fault in skills.faults if (fault.path, fault.kind) not in known)]


class _Search:
    def __init__(self, slot: Slot) -> None:
        self._slot, self._entered = slot, 0
        self.files: dict[str, str] = {}
        """From the path below `skills/` to where that leads."""
        self.faults: list[NoteWarning] = []

    async def enter(self, path: str, at: str, links: tuple[str, ...]) -> None:
        """Collect the file or folder `at`, which may be a link, as `path`. `links` have led here."""
        try:
            real = await resolve(self._slot, at)
            if not stat.S_ISDIR((await self._slot.backend.stat(real)).st_mode):
                self.files[path] = real
            elif not any(is_within(link, real) for link in (*links, at) if link != real):  # Else a circle.
                await self._walk(path, real, (*links, at))
        except OSError as error:
            is_absent = isinstance(error, FileNotFoundError) and path == SKILLS_FOLDER
            if not is_absent:
                self._fail(path, error, is_link=True)

    async def _walk(self, path: str, real: str, links: tuple[str, ...]) -> None:
        self._entered += 1
        if self._entered > _MOST_LINKED_FOLDERS:
            return
        entries = await self._slot.backend.walk(real, is_looked_at)
        shown = {path + at[len(real) :]: (at, st.st_mode) for at, st in entries if is_looked_at(at)}
        self.files |= {name: at for name, (at, mode) in shown.items() if stat.S_ISREG(mode)}
        parents = {name.rpartition("/")[0] for name in shown}
        for name, (at, mode) in sorted(shown.items()):
            if stat.S_ISLNK(mode):
                await self.enter(name, at, links)
            elif stat.S_ISDIR(mode) and name not in parents:
                try:  # A walk passes over a folder that it may not list.
                    await self._slot.backend.names(at)
                except OSError as error:
                    self._fail(name, error)

    async def read(self, path: str) -> bytes | None:
        await trio.lowlevel.checkpoint()
        try:
            st, start = await self._slot.backend.peek(self.files[path], 0, FRONT_BYTES)
        except OSError as error:
            self._fail(path, error)
            return None
        return whole_characters(start, 0, st.st_size)

    def _fail(self, path: str, error: OSError, *, is_link: bool = False) -> None:
        if isinstance(error, RemoteError) or (error.errno == errno.ENOENT and not is_link):
            return  # An outage has its own warning, and what has just been deleted needs none.
        place = SlotPath(self._slot.spec.address, path)
        self.faults.append(unreadable_skill(place, error, is_link=is_link))

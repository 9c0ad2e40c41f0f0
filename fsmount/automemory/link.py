"""Keeping one folder of a program's notes the same as its place in a mission's memory.

The program keeps real files of its own, so it needs neither the mount nor the store. A sync changes the
memory, then the folder, and then notes what both have. After a kill at any point, the next one ends the same.
"""

import contextlib
import hashlib
import json
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import trio

from backends.anchor import closing
from backends.background import Task, Worker
from backends.interface import Stat
from backends.watcher import InotifyWatch
from fsmount.automemory.folder import Change, entries_in, read_note, write_notes
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.host.births import birth_of_folder
from fsmount.notes.already_injected import note_injected
from fsmount.programs.auto_memory import NotesFolder
from fsmount.programs.known import PROGRAMS
from fsmount.programs.transcripts import home_of
from fsmount.runs.live import Runs
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.access.decision import decide_edit
from policy.addresses import Address
from policy.callers import NOBODY, OWNER, Author, Caller
from policy.edits import Edit, Kind, Outdated, State
from policy.names import AUTO_MEMORY_FOLDER
from policy.notes.auto_memory import (
    LARGEST_NOTE,
    added_since,
    base_of,
    folder_for,
    is_auto_note,
    is_unchanged,
    reconciled,
)
from policy.redacting import Secret
from policy.text import decode
from policy.units import show_size

SOME_AGENT = Author("agent")
_SETTLED_SECONDS = 1.0  # Until then, a file may change again and keep its time.
_REMOVAL_SECONDS = 0.1  # `rm -r` takes the notes first, and then their folder.
_IGNORE_ALL = b"# These notes are personal. The setting `personal` of slotfs changes that.\n*\n"
_in_thread = trio.to_thread.run_sync


class Link:
    def __init__(
        self, core: Core, mission: str, program: str, notes: NotesFolder, folder: str, sync: Task
    ) -> None:
        """`folder` is the one of the mission's from which the program uses the `notes`."""
        self._core, self.mission, self.program, self.folder = core, mission, PROGRAMS[program], folder
        self.path, self.top = notes
        self.place = folder_for(program)
        """In the memory."""
        self.base: dict[str, str] = {}
        """By name, what both sides had when they were last the same."""
        self.birth: str | None = None
        self.is_mixed = False
        """Whether the program has used the folder for another project too."""
        self.is_new = True
        self.imported: list[str] = []
        """By the latest sync that has changed the memory."""
        self.left: dict[str, str] = {}
        """What the latest sync could not carry over, with the reason."""
        self.worker: Worker[None] = Worker(lambda _: sync(self))
        self._reserved = self.program.auto_memory.reserved if self.program.auto_memory else ()
        self._stamps: dict[str, object] = {}
        self._watches: dict[tuple[str, int], InotifyWatch | None] = {}
        self._saved = ""

    @property
    def record(self) -> Path:
        """In the mission's home, which moves when the mission is renamed."""
        name = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        return Path(home_of(self._core.store.home, self.mission), AUTO_MEMORY_FOLDER, f"{name}.json")

    @classmethod
    def loaded(cls, core: Core, record: Path, sync: Task) -> "Link":
        program, notes, folder, *state = json.loads(text := record.read_text())
        link = cls(core, record.parents[1].name, program, NotesFolder(*notes), folder, sync)
        (link.base, link.birth, link.is_mixed, link.is_new), link._saved = state, text
        return link

    async def save(self) -> None:
        state = [self.base, self.birth, self.is_mixed, self.is_new]
        text, store = (
            json.dumps([self.program.name, [self.path, self.top], self.folder, *state]),
            self._core.store,
        )
        if text != self._saved:
            name = str(self.record.relative_to(os.path.realpath(store.state)))
            await _in_thread(partial(store.save, name, text, durable=True))
            self._saved = text

    @property
    def has_lost_record(self) -> bool:
        return bool(self._saved) and not self.record.exists()

    def heard(self, paths: Mapping[str, int], *, moves_folders: bool) -> None:
        self.worker.mark([None])

    def lost(self) -> None:
        self.worker.mark([None])

    async def synced(self) -> None:
        self.worker.mark([None])
        await self.worker.flush()

    async def files(self) -> dict[str, os.stat_result]:
        """Those in the program's folder, which is watched from now on. Raises OSError if it is gone."""
        if (birth := self._birth()) != self.birth:
            # Who deletes the whole folder, as with a program's other data, has not taken the notes back.
            self.birth, self.base, self.is_mixed, self._stamps = birth, {}, False, {}
        while True:
            entries = await _in_thread(entries_in, self.path, self._reserved)
            folders = {(name, st.st_ino) for name, st in entries.items() if stat.S_ISDIR(st.st_mode)}
            if not self._watch({("", os.stat(self.path).st_ino), *folders}):
                return {name: st for name, st in entries.items() if not stat.S_ISDIR(st.st_mode)}

    def _birth(self) -> str:
        return birth_of_folder(self.path) or f"inf:{os.stat(self.path).st_ino}"

    def _watch(self, folders: Collection[tuple[str, int]]) -> bool:
        """Returns whether any is new, so that its listing may have missed a change."""
        for key, watch in list(self._watches.items()):
            if watch and not (watch.is_live and key in folders):
                watch.close()
                del self._watches[key]
        for key in (new := set(folders) - self._watches.keys()):
            with closing(os.open(f"{self.path}/{key[0]}", os.O_PATH)) as fd:
                self._watches[key] = self._core.resources.watcher.add(self, fd, key[0])
        return bool(new)

    async def sync(
        self,
        root: SlotRoot,
        files: Mapping[str, os.stat_result],
        spared: Collection[str] = (),
        author_of: Callable[[str], Author | None] = lambda name: SOME_AGENT,
        may_create: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """`files` are the folder's. One that is `spared`, or has no author yet, stays as it is."""
        notes, self.left = await self.notes_in(root), {}
        texts: dict[str, tuple[State | None, bytes | None, bytes | None]] = {}
        edits: dict[Author, list[Edit]] = defaultdict(list)
        for name in sorted({*files, *notes, *self.base}):
            sides = notes.get(name), files.get(name)
            stamp = [st and (st.st_size, st.st_mtime_ns, st.st_ctime_ns) for st in sides]
            if self._stamps.get(name) == stamp or name in spared:
                continue
            try:
                _refuse_unfit(name, *sides)
                ours = await service.read(root.slot, f"{self.place}/{name}", LARGEST_NOTE)
                theirs = await _in_thread(read_note, self.path, name)
                if ours and ours.text is None:
                    raise OSError(0, "the memory has something there that cannot be read")
                text = reconciled(self.base.get(name), ours and ours.text, theirs)
                if text != (ours and ours.text):
                    if not (author := author_of(name)):
                        continue
                    new = None if text is None else State(Kind.FILE, ours.mode if ours else 0o644, text)
                    decide_edit(
                        Caller(0, author), root.slot.spec, edit := Edit(f"{self.place}/{name}", ours, new)
                    )
                    edits[author].append(edit)
                elif text == theirs and all(_is_settled(st) for st in sides if st):
                    self._stamps[name] = stamp
                texts[name] = ours, theirs, text
            except OSError as error:
                self.left[name] = str(error.strerror)
        if any(not edit.new for own in edits.values() for edit in own):
            await trio.sleep(_REMOVAL_SECONDS)
        if self._birth() != self.birth:
            self.worker.mark([None])
            return
        for name in await self._import(root, edits):
            del texts[name]
        changes = {
            name: (theirs, text)
            for name, (_, theirs, text) in texts.items()
            if text != theirs and (theirs is not None or may_create(name))
        }
        written = changes.keys() - await self._export(changes)
        for name, (_, theirs, text) in texts.items():
            common = text if name in written else theirs  # The memory has taken in all of `theirs`.
            self.base.pop(name, None)
            self.base |= {} if common is None else {name: base_of(common)}

    async def notes_in(self, root: SlotRoot) -> dict[str, Stat]:
        slot, notes = root.slot, {}
        for path, st in (
            await slot.backend.walk(self.place, strict=True) if await service.lstat(slot, self.place) else ()
        ):
            name = path[len(self.place) + 1 :]
            if (
                is_auto_note(name)
                and name.partition("/")[0] not in self._reserved
                and not stat.S_ISDIR(st.st_mode)
            ):
                notes[name] = st
        if self.base and not notes:  # If the memory was lost or exchanged, it gets the program's notes again.
            self.base = await self._core[History].read(partial(self._deleted_on_purpose, slot.spec.address))
        return notes

    def _deleted_on_purpose(self, slot: Address, db: Database) -> dict[str, str]:
        heads = {name: queries.head(db, slot, f"{self.place}/{name}") for name in self.base}
        return {
            name: self.base[name]
            for name, last in heads.items()
            if last and not last.kind and last.author != NOBODY
        }

    async def _import(self, root: SlotRoot, edits: Mapping[Author, list[Edit]]) -> list[str]:
        """Returns the names that have failed."""
        imported, failed = list[str](), list[str]()
        if edits:
            await keep_out_of_git(root)
        for author, own in edits.items():
            names = [edit.path[len(self.place) + 1 :] for edit in own]
            try:
                # Not as the run, which could be told that its write is stale. This one has been merged.
                await service.apply(root, Caller(0, author), own)
                imported += names
                texts = (decode(edit.new.data) for edit in own if edit.new and edit.new.data)
                note_injected(self._core[Runs].records, author.as_run, texts)
            except OSError as error:
                failed += names
                self._failed(dict.fromkeys(names, error))
        self.imported = imported or self.imported
        return failed

    async def _export(self, changes: Mapping[str, Change]) -> Collection[str]:
        """Returns the names that have failed."""
        failures = await _in_thread(write_notes, self.path, changes) if changes else {}
        self._failed(failures)
        return failures.keys()

    def _failed(self, errors: Mapping[str, OSError]) -> None:
        for name, error in errors.items():
            if isinstance(error, Outdated):
                self.worker.mark([None])
            else:
                self.left[name] = str(error.strerror)

    async def withdraw(self) -> None:
        """Take out of the folder what the memory has, and end the link."""
        changes: dict[str, Change] = {}
        for name, base in self.base.items():
            if (text := await _in_thread(read_note, self.path, name)) is not None:
                rest = b"" if is_unchanged(base, text) else added_since(base, text)
                changes[name] = text, rest if rest.strip() else None
        for error in (await _in_thread(write_notes, self.path, changes)).values():
            raise error
        self.end()

    async def redact(self, secret: Secret, *, dry_run: bool) -> list[str]:
        """Take it out of a folder that is not being synced. Returns the notes that had it."""
        found = []
        for name, st in (await _in_thread(entries_in, self.path, self._reserved)).items():
            is_note = is_auto_note(name) and stat.S_ISREG(st.st_mode) and st.st_size <= LARGEST_NOTE
            old = await _in_thread(read_note, self.path, name) if is_note else None
            if old is None or (new := secret.removed_from(old)) == old:
                continue
            if not dry_run:
                if await _in_thread(write_notes, self.path, {name: (old, new)}):
                    continue
                # Its time tells which project it is of.
                os.utime(f"{self.path}/{name}", ns=(st.st_atime_ns, st.st_mtime_ns), follow_symlinks=False)
                if name in self.base:
                    self.base[name] = _redacted_base(self.base[name], old, secret)
                    await self.save()
            found.append(secret.removed_from_name(f"{self.path}/{name}"))
        return found

    def end(self) -> None:
        self._watch(())
        with contextlib.suppress(FileNotFoundError):
            self.record.unlink()


async def keep_out_of_git(root: SlotRoot) -> None:
    """A memory outside the store may lie in a repository, whose next commit would take the notes along."""
    spec, path = root.slot.spec, f"{AUTO_MEMORY_FOLDER}/.gitignore"
    if spec.source.folders:
        old, ours = await service.read(root.slot, path, LARGEST_NOTE), State(Kind.FILE, 0o644, _IGNORE_ALL)
        is_personal = spec.rules.is_personal(f"{AUTO_MEMORY_FOLDER}/")
        if (is_personal and not old) or (not is_personal and old and old.data == _IGNORE_ALL):
            await service.apply(root, Caller(0, OWNER), [Edit(path, old, ours if is_personal else None)])


def _redacted_base(base: str, text: bytes, secret: Secret) -> str:
    """So that the marker does not pass for an edit, which would be left to the next project at the path."""
    if is_unchanged(base, text):
        return base_of(secret.removed_from(text))
    whole, *digests = base.split()
    known = dict(zip(base_of(text).split()[1:], text.splitlines(), strict=True))
    clean = secret.removed_from(b"".join(known.get(one, one.encode()) + b"\n" for one in digests))
    gone = {one.encode(): one for one in digests if one not in known}
    return " ".join([whole, *map(gone.get, clean.splitlines(), base_of(clean).split()[1:])])


def _refuse_unfit(name: str, *sides: Stat | os.stat_result | None) -> None:
    if not is_auto_note(name):
        raise OSError(0, "it is not a note in Markdown")
    for st in filter(None, sides):
        if not stat.S_ISREG(st.st_mode):
            raise OSError(0, "it is not a regular file")
        if st.st_size > LARGEST_NOTE:
            raise OSError(0, f"it is larger than {show_size(LARGEST_NOTE)}")


def _is_settled(st: Stat | os.stat_result) -> bool:
    return abs(time.time() - st.st_ctime_ns / 1e9) > _SETTLED_SECONDS

"""Taking a branch's commits into the memory, each as one edit by its author."""

import re
import stat
import zlib
from collections.abc import Collection
from functools import partial
from itertools import accumulate

import trio

from backends.git.mirror import Commit, Entry, Mirror
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.sharing.git.links import Conflict, Link, Provenance
from fsmount.vfs.slots import service
from policy.branches import is_carried, name_beside, path_of, refuse_unfit
from policy.callers import OWNER, Caller
from policy.edits import Edit, Kind, Outdated, State
from policy.errors import Refusal
from policy.names import join, name_fault
from policy.notes.encoding import is_binary, is_note
from policy.notes.merging import counted_lines, merge, without_lines
from policy.text import clip, printable

_MOST_REPLAYED = 200
"""Older commits arrive as one change."""
_ATTEMPTS, _MOST_CONFLICTS = 10, 50
_FOLDER = State(Kind.FOLDER, 0o755)
_BULLET = re.compile(rb"\s*[-*+][\s(\xc2].*[\w\x80-\xff]")


class Arrival(Caller):
    """Who made a change elsewhere. There it was decided what they may do, so here the owner's rules apply."""

    @property
    def is_owner(self) -> bool:
        return True


async def receive(link: Link, mirror: Mirror, tip: str) -> None:
    """The base is an ancestor of `tip`, or None."""
    commits = await mirror.commits(link.record.base, tip, _MOST_REPLAYED)
    if (start := commits[0].parent) != link.record.base:
        # After a merge by hand, the first parents may pass the base by.
        follows = start and (
            not link.record.base or await mirror.merge_base(start, link.record.base) == link.record.base
        )
        commits = [Commit(str(start), None, "earlier commits", ""), *commits] if follows else commits[-1:]
    for commit in commits:
        changes = await mirror.changes(link.record.base, commit.id)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await _take_in(link, mirror, commit, changes)
                break
            except Outdated:
                if not attempts_left:
                    raise


def _provenance(commit: Commit) -> Provenance:
    """A change that was no run's gets its commit's name, by which it can be undone."""
    found = Provenance.in_message(commit.message) or Provenance(OWNER, commit.email)
    role, mission, run, reverts = found.author
    names = (mission, run, *(reverts.split("/") if reverts else ()))
    is_fit = role in ("owner", "agent") and run and not any(name_fault(n) for n in names if n is not None)
    author = found.author if is_fit else OWNER._replace(run=f"git-{commit.id[:7]}")
    return Provenance(author, clip(printable(found.origin), 200) or "unknown", found.conflicts, found.resends)


async def _take_in(
    link: Link, mirror: Mirror, commit: Commit, changes: list[tuple[Entry | None, Entry | None]]
) -> None:
    record, provenance = link.record, _provenance(commit)
    latest = await link.core[History].run(queries.latest_id) if provenance.resends else 0
    plan = _Plan(link, mirror, commit.id, record.replays_after or latest)
    olds = {path_of(old.name): old for old, _ in changes if old}
    news = dict.fromkeys(olds, None) | {path_of(new.name): new for _, new in changes if new}
    states = await mirror.read([*olds.values(), *news.values()])
    for path, entry in news.items():
        if is_carried(path):
            await plan.add(path, states.get(olds.get(path)), states.get(entry))
    edits = await plan.edits()
    record.refused = plan.refused
    record.conflicts = [*dict.fromkeys([*record.conflicts, *provenance.conflicts, *plan.conflicts])][
        -_MOST_CONFLICTS:
    ]
    link.marked.update(edit.path for edit in edits)
    if edits:
        record.arriving, link.arriving = (commit.id, provenance.author, provenance.origin), news
        link.save()
        await service.apply(link.root, Arrival(0, provenance.author), edits)
    link.advance(commit.id, news)


class _Plan:
    """What one commit makes of the files."""

    def __init__(self, link: Link, mirror: Mirror, commit: str, replays_after: int) -> None:
        """With `replays_after`, the commit may repeat old ones. What history had lost by then stays out."""
        self._link, self._mirror, self._commit, self._replays_after = link, mirror, commit, replays_after
        self._present: dict[str, State | None] = {}
        self._wanted: dict[str, State | None] = {}
        self._emptied: set[str] = set()
        self._both_took_out = set[bytes]()
        self._they_added: dict[str, set[bytes]] = {}
        self.refused, self.conflicts = dict(link.record.refused), list[Conflict]()

    async def _now(self, path: str) -> State | None:
        if path not in self._present:
            self._present[path] = await self._link.present(path)
        return self._present[path]

    async def add(self, path: str, base: State | None, theirs: State | None) -> None:
        base = None if self.refused.pop(path, None) else base
        try:
            if theirs:
                refuse_unfit(self._link.root.slot.spec, path, theirs)
        except Refusal as refusal:
            self.refused[path] = str(refusal.strerror).partition(". ")[0]
            return
        if not (base or theirs):
            return
        ours = now if (now := await self._now(path)) and now.kind is not Kind.FOLDER else None
        if self._replays_after and theirs and theirs.text:
            past = await self._link.core[History].read(partial(self._past, path))
            if theirs.text in past and not (ours and is_note(path)):
                return
            if past and is_note(path):
                gone = set[bytes]().union(*map(counted_lines, past)) - counted_lines(past[-1]).keys()
                base, theirs = (_without(state, gone) for state in (base, theirs))
        starter = self._link.root.slot.spec.starters.get(path)
        if not base and starter and _text(ours).startswith(starter):
            base = State(Kind.FILE, 0o644, starter)  # Or what the team has taken out of it would come back.
        if is_note(path):
            self._both_took_out |= _bullets(base) - _bullets(ours) - _bullets(theirs)
            self._they_added[path] = _bullets(theirs) - _bullets(base)
        self._wanted[path] = await self._merged(path, base, ours, theirs)

    def _past(self, path: str, db: Database) -> list[bytes]:
        """The texts that the file has had. The last is what it had before the replay."""
        versions = queries.of_path(db, self._link.address, path)
        texts = queries.texts(db, [one for one in versions if one.id <= self._replays_after])
        return [texts.text(series[-1]) for past in texts.pasts.values() for series in texts.series_in(past)]

    async def _merged(
        self, path: str, base: State | None, ours: State | None, theirs: State | None
    ) -> State | None:
        if ours and theirs and ours.kind is theirs.kind is Kind.FILE:
            flips = base and (base.mode ^ theirs.mode) & (ours.mode ^ theirs.mode) & stat.S_IXUSR
            runnable = (ours.mode & 0o444) >> 2 if theirs.mode & stat.S_IXUSR else 0
            ours = ours._replace(mode=ours.mode & ~0o111 | runnable) if flips else ours
            theirs = theirs._replace(mode=ours.mode)
        was, is_ours, is_theirs = (state and (state.kind, state.data) for state in (base, ours, theirs))
        if is_ours == was or is_theirs in (was, is_ours):
            return theirs if is_ours == was else ours
        are_texts = all(
            not one or not (one.text is None or is_binary(one.text)) for one in (base, ours, theirs)
        )
        if are_texts and (is_note(path) or (base and ours and theirs)):
            text, conflicts = await trio.to_thread.run_sync(merge, _text(base), _text(ours), _text(theirs))
            if is_note(path) or not conflicts:
                self.conflicts += [(path, zlib.crc32(one), zlib.crc32(other)) for one, other in conflicts]
                kept = ours or theirs
                return kept._replace(data=text) if kept and (text.strip() or (ours and theirs)) else None
        if ours and theirs:
            self._put_beside(path, path, theirs)
        return ours or theirs

    def _put_beside(self, obstacle: str, path: str, state: State) -> None:
        self._wanted[beside := name_beside(obstacle, self._commit) + path.removeprefix(obstacle)] = state
        self.conflicts.append((beside, 0, 0))

    async def edits(self) -> list[Edit]:
        await self._drop_moved_bullets()
        await self._remove_emptied_folders()
        for path, state in list(self._wanted.items()):
            if state:
                await self._make_way(path, state)
        edits = [Edit(path, await self._now(path), new) for path, new in self._wanted.items()]
        return [edit for edit in edits if edit.old != edit.new]

    async def _drop_moved_bullets(self) -> None:
        """Those that one side has moved to another note, and the other has taken out."""
        if not self._both_took_out:
            return
        tree, changed = await self._link.tree(self._mirror), list(filter(is_note, self._link.unsent))
        bases = await self._mirror.read([tree.get(path) for path in changed])
        we_added = {
            path: _bullets(await self._now(path)) - _bullets(bases.get(tree.get(path))) for path in changed
        }
        both_moved = set[bytes]().union(*we_added.values()) & set[bytes]().union(*self._they_added.values())
        for path, added in (*we_added.items(), *self._they_added.items()):
            if unwanted := (added & self._both_took_out) - both_moved:
                self._wanted[path] = _without(self._wanted.get(path, await self._now(path)), unwanted)

    async def _remove_emptied_folders(self) -> None:
        """Git knows no folders. One that we have in the place of their deleted file stays."""
        slot, wanted = self._link.root.slot, self._wanted
        for path in [path for path, state in wanted.items() if state is None]:
            if not (now := await self._now(path)) or now.kind is Kind.FOLDER:
                del wanted[path]
        ways = {way for path in wanted if not wanted[path] for way in _folders_above(path)}
        for folder in sorted(ways - slot.spec.starters.keys(), key=len, reverse=True):
            if all(
                wanted.get(join(folder, name), _FOLDER) is None for name in await slot.backend.names(folder)
            ):
                wanted.setdefault(folder, None)
                self._emptied.add(folder)

    async def _make_way(self, path: str, state: State) -> None:
        wanted = self._wanted
        for way in [*_folders_above(path), path]:
            now = await self._now(way)
            if way == path:
                is_blocked = now and now.kind is Kind.FOLDER and way not in self._emptied
            elif way in wanted and wanted[way] is None:
                wanted[way], is_blocked = now if now and now.kind is Kind.FOLDER else _FOLDER, False
            else:
                is_blocked = (there := wanted.get(way, now)) and there.kind is not Kind.FOLDER
            if is_blocked:
                del wanted[path]
                self._put_beside(way, path, state)
                return


def _folders_above(path: str) -> list[str]:
    return list(accumulate(path.split("/")[:-1], join))


def _text(state: State | None) -> bytes:
    return (state and state.text) or b""


def _bullets(state: State | None) -> set[bytes]:
    return set(filter(_BULLET.match, counted_lines(_text(state))))


def _without(state: State | None, lines: Collection[bytes]) -> State | None:
    return state._replace(data=without_lines(state.text, lines)) if state and state.text else state

"""Comparing history with the present, and taking changes back."""

import contextlib
import stat
from collections.abc import Callable, Collection
from typing import TypeVar

import trio
from msgspec import Struct

from fsmount.daemon.core import Core
from fsmount.history import diffs, queries
from fsmount.history.database import Database, History
from fsmount.history.large_files import LargeReader, large_stamp_of
from fsmount.history.plans import CannotUndo, Change, Plan
from fsmount.history.recording import Recorder
from fsmount.history.restoring import plan_restore
from fsmount.history.undoing import plan_undo
from fsmount.host import clock
from fsmount.vfs.slots import forcing, service
from policy.addresses import Address, SlotPath
from policy.callers import Author, Caller
from policy.edits import LargeContent, Outdated, State
from policy.errors import Refusal, UsageError
from policy.names import is_within
from policy.notes.warnings import NoteWarning
from policy.versions import Diff, Version, is_listed, repository_of

_T = TypeVar("_T")
_ATTEMPTS = 10


class ShownChange(Struct):
    path: str
    action: str
    diff: str


class Outcome(Struct):
    run: str | None
    """The id by which it can be undone."""
    changes: list[ShownChange]
    refused: dict[str, str]
    remarks: dict[str, str]
    warnings: list[NoteWarning]


class _Timeline:
    """History and the memories as they are now, for planning. Its methods are for a worker thread."""

    def __init__(self, core: Core, db: Database, refused: dict[SlotPath, str]) -> None:
        """What is at or below a path in `refused` counts as out of reach."""
        self._slots, self.db, self._refused = core.slots, db, refused

    def state(self, version: Version | None) -> State | None:
        if version is None or version.kind is None:
            return None
        if version.large:
            return State(version.kind, version.mode, large=LargeContent(version.large, version.size))
        cipher = self.db.ciphers[version.slot]
        data = queries.content(self.db, version.content, cipher) if version.content else None
        return State(version.kind, version.mode, data)

    def present(self, place: SlotPath) -> State | None:
        for top, reason in self._refused.items():
            if is_within(str(place), str(top)):
                raise CannotUndo(reason)
        if (spec := self._slots.config.searchable.get(place.slot)) is None:
            raise CannotUndo("its memory is no longer in the config")
        slot = self._slots.root_of(place.slot).slot
        # Where a mode keeps us from reading, history stands in, until the edits open the way.
        try:
            state = trio.from_thread.run(service.read, slot, place.path, spec.rules.history_max_file)
        except PermissionError:
            return self.state(queries.head(self.db, *place))
        except OSError as error:
            raise CannotUndo(f"it cannot be reached ({error.strerror})") from None
        if state and not state.is_known and not state.mode & stat.S_IRUSR:
            return self.state(queries.head(self.db, *place)) or state
        if state and not state.is_known and (head := queries.head(self.db, *place)) and head.large:
            st = trio.from_thread.run(service.lstat, slot, place.path)
            if st and large_stamp_of(st) == head.stamp:
                return state._replace(large=LargeContent(head.large, head.size))
        return state

    def names(self, folder: SlotPath) -> list[str]:
        try:
            return trio.from_thread.run(service.names, self._slots.root_of(folder.slot).slot, folder.path)
        except PermissionError:
            parts = (path.rpartition("/") for path in queries.present_below(self.db, *folder))
            return [name for parent, _, name in parts if parent == folder.path]
        except OSError as error:
            raise CannotUndo(f"it cannot be reached ({error.strerror})") from None


async def _looking(
    core: Core, work: Callable[[_Timeline], _T], refused: dict[SlotPath, str] | None = None
) -> _T:
    await core.config.refresh()
    return await core[History].read(lambda db: work(_Timeline(core, db, refused or {})))


def _refuse_unmounted(core: Core, slot: Address) -> None:
    config = core.slots.config
    if slot not in config.memories and not (slot.traits.imported and slot in config.searchable):
        raise UsageError(f"There is no memory {slot}. The config has: {', '.join(config.memories)}.")


async def list_versions(
    core: Core,
    within: SlotPath | None,
    author: Author | None = None,
    limit: int | None = None,
    *,
    tidy: bool = False,
    since: float = 0,
) -> list[Version]:
    """The newest `limit`, oldest first. `tidy` leaves out git's own files and editors' side files."""

    def is_shown(version: Version) -> bool:
        return not tidy or is_listed(version.path, within.path if within else "")

    await core[History].catch_up(within.slot if within else None)
    versions = await core[History].read(lambda db: queries.search(db, within, author, limit, is_shown, since))
    if within and not versions:
        await core.config.refresh()
        _refuse_unmounted(core, within.slot)
    return versions


async def diff_file(core: Core, place: SlotPath, old: int | None, new: int | None) -> Diff:
    def diff(timeline: _Timeline) -> Diff:
        _refuse_unmounted(core, place.slot)
        return diffs.diff_of_file(timeline, place, queries.search(timeline.db, place), old, new)

    await core[History].catch_up(place.slot)
    return await _looking(core, diff)


async def diff_run(core: Core, author: Author, within: SlotPath | None, *, mask: bool) -> list[Diff]:
    memories = core.slots.config.memories
    unmasked = {address for address, spec in memories.items() if not spec.rules.scan_secrets}
    return await _looking(
        core,
        lambda timeline: [
            diffs.diff_of_step(timeline, step, mask=mask and step.after.slot not in unmasked)
            for step in queries.trail(timeline.db, author).steps()
            if step.effect and is_within(str(step.after.place), str(within or ""))
            if not repository_of(step.after.path) or (within and repository_of(f"{within.path}/"))
        ],
    )


async def undo(
    core: Core, caller: Caller, author: Author, agreed: Collection[str] | None, *, dry_run: bool
) -> Outcome:
    """Take back what `author` did: all of it, or only at the paths that the user has `agreed` to."""
    unseen = await _unseen_work(core, author)

    def plan(timeline: _Timeline) -> Plan:
        whole = plan_undo(queries.trail(timeline.db, author), timeline)
        unshown = [c.place for c in whole.changes if agreed is not None and str(c.place) not in agreed]
        whole.refused.update(dict.fromkeys(unshown, "it was not in the preview; undo again"))
        whole.refused.update(unseen)
        for slot in queries.expired_of(timeline.db, author.run):
            whole.refused[SlotPath(slot, "…")] = "some of what it did there is older than `history_keep`"
        return whole._replace(changes=[one for one in whole.changes if one.place not in whole.refused])

    undoer = caller._replace(author=caller.author._replace(reverts=author.name))
    return await _carry_out(core, undoer, plan, dry_run)


async def _unseen_work(core: Core, author: Author) -> dict[SlotPath, str]:
    """Where a run may have made changes that history cannot show just now, with the reason."""
    own = [address for address, spec in core.slots.config.memories.items() if author.mission in spec.missions]
    unseen = {SlotPath(slot, "…"): _as_clause(why) for slot, why in (await core.slots.unusable(own)).items()}
    for root in map(core.slots.root_of, own):
        async with root.slot.between_changes():  # A file that has just been closed may still be recorded.
            for node in root.family():
                if any(writer.caller.author == author for writer in service.writers_of(node)):
                    unseen[SlotPath(root.slot.spec.address, node.path)] = "the run has it open for writing"
    return unseen


async def restore(
    core: Core, caller: Caller, place: SlotPath, version: int | None, *, dry_run: bool
) -> Outcome:
    def plan(timeline: _Timeline) -> Plan:
        _refuse_unmounted(core, place.slot)
        # If the request has been sent again, a second restore would take the first back.
        if queries.search(timeline.db, None, caller.author, limit=1):
            return Plan([], {}, {}, [])
        return plan_restore(place, queries.search(timeline.db, place), version, timeline)

    await core[History].catch_up(place.slot)
    return await _carry_out(core, caller, plan, dry_run)


async def _carry_out(
    core: Core, caller: Caller, planner: Callable[[_Timeline], Plan], dry_run: bool
) -> Outcome:
    """Each memory changes whole or not at all. A path that is refused is left out of a new plan."""
    refused = dict[SlotPath, str]()

    def made_before_a_crash(timeline: _Timeline) -> list[Change]:
        steps = (step for step in queries.trail(timeline.db, caller.author).steps() if step.effect)
        return [
            Change(step.after.place, timeline.state(step.before), timeline.state(step.after))
            for step in steps
        ]

    done, attempts = await _looking(core, made_before_a_crash), 0
    while (plan := await _looking(core, planner, refused)).changes and not dry_run:
        address = plan.changes[0].place.slot
        changes = [change for change in plan.changes if change.place.slot == address]
        try:
            await _apply(core, caller, changes)
        except OSError as error:
            if isinstance(error, Outdated) and (attempts := attempts + 1) < _ATTEMPTS:
                continue
            place = SlotPath(address, error.path if isinstance(error, Refusal) else "")
            refused[SlotPath(address) if place in refused else place] = _as_clause(str(error.strerror))
            continue
        done += changes
        if len(changes) == len(plan.changes):
            break
    if not dry_run:
        await _note_unchanged(core, caller.author, plan.unchanged)
    changes = plan.changes if dry_run else done
    return Outcome(
        caller.author.run if done else None,
        await trio.to_thread.run_sync(lambda: list(map(_shown, changes))),
        {str(place): reason for place, reason in plan.refused.items()},
        {str(place): notice for place, notice in plan.notices.items()},
        await core.slots.warnings({change.place.slot for change in done}),
    )


async def _apply(core: Core, caller: Caller, changes: list[Change]) -> None:
    root = core.slots.root_of(changes[0].place.slot)
    large = {place: new.large for place, _, new in changes if new and new.large}

    async def open_source(place: SlotPath) -> LargeReader:
        return LargeReader(core[History], root.slot, large[place])

    await forcing.apply(root, caller, [change.edit for change in changes], open_source)


async def _note_unchanged(core: Core, author: Author, places: list[SlotPath]) -> None:
    def note(db: Database) -> None:
        for slot, path in places:
            Recorder(slot, author, clock.now().latest).unchanged(db, path)

    with contextlib.suppress(OSError):
        await core[History].run(note, slow=True)
        await core[History].commit()


def _shown(change: Change) -> ShownChange:
    return ShownChange(str(change.place), "restored" if change.new else "removed", diffs.render_diff(change))


def _as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:].rstrip(".")

"""Requests that read history, and those that take changes back."""

import contextlib
import stat
from collections.abc import Callable
from typing import TypeVar

import trio

from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.history import diffs, queries
from fsmount.history.database import Database
from fsmount.history.plans import CannotUndo, Change, Plan
from fsmount.history.recording import Recorder
from fsmount.history.restoring import plan_restore
from fsmount.history.undoing import plan_undo
from fsmount.host import clock
from fsmount.vfs.slots import forcing, service
from policy.addresses import Address, SlotPath
from policy.callers import Author, Caller
from policy.edits import Outdated, State
from policy.errors import Refusal, UsageError
from policy.names import is_within
from policy.versions import Diff, Version, is_transient

_T = TypeVar("_T")
_ATTEMPTS = 10


class _Timeline:
    """History and the memories as they are now, for planning. Its methods are for a worker thread."""

    def __init__(self, daemon: Services, db: Database, refused: dict[SlotPath, str]) -> None:
        """What is at or below a path in `refused` counts as out of reach."""
        self._slots, self.db, self._refused = daemon.slots, db, refused

    def state(self, version: Version | None) -> State | None:
        if version is None or version.kind is None:
            return None
        content = version.content and queries.content(self.db, version.content, self.db.ciphers[version.slot])
        return State(version.kind, version.mode, None if version.content is None else content or b"")

    def present(self, place: SlotPath) -> State | None:
        for top, reason in self._refused.items():
            if is_within(str(place), str(top)):
                raise CannotUndo(reason)
        if (spec := self._slots.config.memories.get(place.slot)) is None:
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
    daemon: Services, work: Callable[[_Timeline], _T], refused: dict[SlotPath, str] | None = None
) -> _T:
    await daemon.config.refresh()
    return await daemon.history.read(lambda db: work(_Timeline(daemon, db, refused or {})))


def _refuse_unmounted(daemon: Services, slot: Address) -> None:
    if slot not in (memories := daemon.slots.config.memories):
        raise UsageError(f"There is no memory {slot}. The config has: {', '.join(memories)}.")


@ROUTER.handles
async def list_versions(daemon: Services, request: protocol.ListVersions) -> list[Version]:
    author, within = await daemon.runs.author_of(request.run) if request.run else None, request.within

    def is_shown(version: Version) -> bool:
        return not request.tidy or version.place == within or not is_transient(version.path)

    await daemon.history.catch_up(within.slot if within else None)
    versions = await daemon.history.read(
        lambda db: queries.search(db, within, author, request.limit, is_shown)
    )
    if within and not versions:
        await daemon.config.refresh()
        _refuse_unmounted(daemon, within.slot)
    return versions


@ROUTER.handles
async def diff_file(daemon: Services, request: protocol.DiffFile) -> Diff:
    place, old, new = request.place, request.old, request.new

    def diff(timeline: _Timeline) -> Diff:
        _refuse_unmounted(daemon, place.slot)
        return diffs.diff_of_file(timeline, place, queries.search(timeline.db, place), old, new)

    await daemon.history.catch_up(place.slot)
    return await _looking(daemon, diff)


@ROUTER.handles
async def diff_run(daemon: Services, request: protocol.DiffRun) -> list[Diff]:
    author, memories = await daemon.runs.author_of(request.run), daemon.slots.config.memories
    unmasked = {address for address, spec in memories.items() if not spec.rules.scan_secrets}
    return await _looking(
        daemon,
        lambda timeline: [
            diffs.diff_of_step(timeline, step, mask=request.mask and step.after.slot not in unmasked)
            for step in queries.trail(timeline.db, author).steps()
            if step.effect and is_within(str(step.after.place), str(request.within or ""))
        ],
    )


@ROUTER.handles
async def list_changes(daemon: Services, request: protocol.ListChanges) -> list[tuple[str, str]]:
    author = await daemon.runs.author_of(request.run)
    steps = await daemon.history.read(lambda db: queries.trail(db, author).steps())
    return list(dict.fromkeys((str(step.after.place), step.effect) for step in steps if step.effect))


@ROUTER.handles
async def undo(daemon: Services, request: protocol.Undo) -> protocol.Outcome:
    author, agreed = await daemon.runs.author_of(request.run), set(request.only or ())

    def plan(timeline: _Timeline) -> Plan:
        whole = plan_undo(queries.trail(timeline.db, author), timeline)
        unshown = [c.place for c in whole.changes if request.only is not None and str(c.place) not in agreed]
        whole.refused.update(dict.fromkeys(unshown, "it was not in the preview; undo again"))
        return whole._replace(
            changes=[change for change in whole.changes if change.place not in whole.refused]
        )

    return await _carry_out(daemon, request, plan)


@ROUTER.handles
async def restore(daemon: Services, request: protocol.Restore) -> protocol.Outcome:
    place = request.place

    def plan(timeline: _Timeline) -> Plan:
        _refuse_unmounted(daemon, place.slot)
        if queries.authors_of_run(timeline.db, request.id):  # A second one would take the first back.
            return Plan([], {}, {}, [])
        return plan_restore(place, queries.search(timeline.db, place), request.version, timeline)

    await daemon.history.catch_up(place.slot)
    return await _carry_out(daemon, request, plan)


async def _carry_out(
    daemon: Services, request: protocol.Undo | protocol.Restore, planner: Callable[[_Timeline], Plan]
) -> protocol.Outcome:
    """Each memory changes whole or not at all. A path that is refused is left out of a new plan."""
    caller, refused = Caller(daemon.sender, Author("owner", None, request.id)), dict[SlotPath, str]()

    def made_before_a_crash(timeline: _Timeline) -> list[Change]:
        steps = (step for step in queries.trail(timeline.db, caller.author).steps() if step.effect)
        return [
            Change(step.after.place, timeline.state(step.before), timeline.state(step.after))
            for step in steps
        ]

    done, attempts = await _looking(daemon, made_before_a_crash), 0
    while (plan := await _looking(daemon, planner, refused)).changes and not request.dry_run:
        address = plan.changes[0].place.slot
        changes = [change for change in plan.changes if change.place.slot == address]
        try:
            await forcing.apply(daemon.slots.root_of(address), caller, [change.edit for change in changes])
        except OSError as error:
            if isinstance(error, Outdated) and (attempts := attempts + 1) < _ATTEMPTS:
                continue
            place = SlotPath(address, error.path if isinstance(error, Refusal) else "")
            refused[SlotPath(address) if place in refused else place] = _as_clause(str(error.strerror))
            continue
        done += changes
        if len(changes) == len(plan.changes):
            break
    if not request.dry_run:
        await _note_unchanged(daemon, caller.author, plan.unchanged)
    changes = plan.changes if request.dry_run else done
    return protocol.Outcome(
        request.id if done else None,
        await trio.to_thread.run_sync(lambda: list(map(_shown, changes))),
        {str(place): reason for place, reason in plan.refused.items()},
        {str(place): notice for place, notice in plan.notices.items()},
        [str(change.place) for change in changes if change.old and not change.old.is_known],
        await daemon.slots.warnings({change.place.slot for change in done}),
    )


async def _note_unchanged(daemon: Services, author: Author, places: list[SlotPath]) -> None:
    def note(db: Database) -> None:
        for slot, path in places:
            Recorder(slot, author, clock.now().latest).unchanged(db, path)

    with contextlib.suppress(OSError):
        await daemon.history.run(note, slow=True)
        await daemon.history.commit()


def _shown(change: Change) -> protocol.ShownChange:
    return protocol.ShownChange(
        str(change.place), "restored" if change.new else "removed", diffs.render_diff(change)
    )


def _as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:].rstrip(".")

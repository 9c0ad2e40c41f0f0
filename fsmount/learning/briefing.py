"""The daemon's side of `retro` and `tidy`: what their agent is told, and what becomes of its answer."""

import stat
from collections.abc import Sequence
from pathlib import Path

import trio

from backends.locks import Pace
from fsmount.context.excerpts import excerpt
from fsmount.context.gathering import mission_contexts
from fsmount.conversations.pages import LARGEST_HEAD, parse_head
from fsmount.conversations.upkeep import pages_in
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.history.authors import find_author
from fsmount.history.reverting import diff_run
from fsmount.learning import findings, retro, tidying
from fsmount.learning.drafts import FolderTexts, may_be_tidied, write_copy
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import Proposal, Submission
from fsmount.learning.requests import Briefing, ProposeEdits, ProposeLesson, StartRetro, StartTidy
from fsmount.learning.usage import UsageLog
from fsmount.projects.repositories import Repositories
from fsmount.runs.live import Runs
from fsmount.runs.starting import started_run
from fsmount.vfs.slots import service
from policy.addresses import CONVERSATIONS, MISSIONS, Address, SlotPath, resolve_slot
from policy.callers import Author, Run
from policy.errors import SlotfsError, UsageError
from policy.names import LESSONS_FILE, MISSION_SLOT, PERSONAL_SLOT
from policy.notes.screening import LARGEST_SCANNED
from policy.notes.secrets import masked_text
from policy.notes.warnings import NoteWarning
from policy.runs.ids import new_id
from policy.text import decode

_GIT_SECONDS = 60


def _one_memory(mission: str, memories: Sequence[Address], named: str | None) -> Address:
    """The one that gets the proposal."""
    own = [address for address in memories if address.slot_name != PERSONAL_SLOT] or memories
    if named is None and len(own) == 1:
        return own[0]
    try:
        return resolve_slot(named or MISSION_SLOT, memories, mission)
    except UsageError:
        known = ", ".join(sorted(address.slot_name for address in memories)) or "none"
        raise UsageError(
            f"Mission {mission} has no memory `{named or MISSION_SLOT}`."
            f" Name one with --slot; it has: {known}."
        ) from None


def _pages(core: Core, run: Run) -> list[Path]:
    """The conversations that `run` can read, the oldest first."""
    is_readable = Address.of(CONVERSATIONS, run.mission) in core.slots.of_mission(run.mission)
    return sorted(pages_in(core.store, run.mission)) if is_readable else []


def _author(call: Call) -> Author:
    if call.caller.run is None:
        raise SlotfsError("The daemon has lost track of this command. Run it again.")
    return Author("agent", *call.caller.run)


@handles
async def _start_retro(call: Call, request: StartRetro) -> Briefing:
    core, runs = call.core, call.core[Runs]
    core.require_tree()
    if (run := (author := await find_author(call, request.run)).as_run) is None:
        raise SlotfsError(f"`{author.run}` is an undo or a restore. Name an agent's run.")
    slots = core.slots.of_mission(run.mission)
    slot = _one_memory(run.mission, [address for address in slots if address.traits.history], request.slot)
    if runs.is_live(run):
        raise SlotfsError(f"Run {run.id} is still going, or is in another retro. Let that end first.")
    runs.hold(call.caller.thread, run, "retro")
    has_scratchpad = core.slots.config.has_scratchpads(run.mission) and runs.scratchpads.exists(run)
    diffs = [entry.diff for entry in await diff_run(core, author, None, mask=True)]
    lessons = "".join(
        decode(
            (part := excerpt(note.without_boilerplate(), context.warn_at, newest_only=True)).first + part.last
        )
        for context in await mission_contexts(core, run.mission, None, among=[slot])
        for note in context.notes
        if note.path == LESSONS_FILE
    )

    def own_pages() -> list[str]:
        texts = (decode(page.read_bytes()) for page in _pages(core, run))
        return [masked_text(text) for text in texts if run.id in parse_head(text[:LARGEST_HEAD]).runs]

    pages = await trio.to_thread.run_sync(own_pages)
    prompt = retro.render_prompt(run, request.outcome, diffs, lessons, pages, has_scratchpad=has_scratchpad)
    return Briefing(started_run(core, run, [*slots, *[run.scratch_address] * has_scratchpad]), slot, prompt)


@handles
async def _propose_lesson(call: Call, request: ProposeLesson) -> tuple[Submission, list[Submission]] | None:
    proposal = retro.read_answer(request.output)
    return (await call.core[Inbox].add(request.slot, _author(call), proposal))[:2] if proposal else None


async def memories_meant(call: Call, mission: str | None, slot: str | None) -> tuple[str, list[Address]]:
    """The mission, and the one memory that is named or else all of the mission's."""
    chosen = await call.mission(mission)
    if slot not in (None, MISSION_SLOT):
        address = call.core.memory(str(slot)).slot.spec.address
        return address.names[0] if address.area == MISSIONS else chosen, [address]
    memories = [address for address in call.core.slots.of_mission(chosen) if address.traits.writable]
    return chosen, [resolve_slot(slot, memories, chosen, "memory")] if slot else memories


async def examine(core: Core, address: Address) -> tuple[FolderTexts, list[NoteWarning]]:
    slot, folder, pace = core.slots.root_of(address).slot, FolderTexts(address), Pace()
    try:
        for path, st in await slot.backend.walk("", may_be_tidied, strict=True):
            if may_be_tidied(path):
                state = await service.read(slot, path, LARGEST_SCANNED) if stat.S_ISREG(st.st_mode) else None
                folder.add(path, st, state and state.text)
                await pace()
    except OSError as error:
        raise SlotfsError(f"Cannot read all of {address}. {str(error.strerror).rstrip('.')}.") from None
    unused = {
        path for path in folder.texts if core[UsageLog].is_unused(SlotPath(address, path), folder.times[path])
    }
    warnings = await slot.warnings()
    found = [findings.of_size(warning) for warning in warnings if warning.kind == "oversize"]
    found += [warning for warning in warnings if warning.kind == "encoding"]
    gone = await Repositories().gone_for(core.slots.config, slot.spec, _GIT_SECONDS)
    in_texts = findings.findings_in(
        address,
        folder.texts,
        folder.times,
        scan_secrets=slot.spec.rules.scan_secrets,
        unused=unused,
        gone=gone,
    )
    found += await trio.to_thread.run_sync(lambda: list(in_texts))
    return folder, sorted(found, key=lambda finding: (finding.path, finding.figures["line"]))


@handles
async def _start_tidy(call: Call, request: StartTidy) -> Briefing:
    (core := call.core).require_tree()
    mission, memories = await memories_meant(call, request.mission, request.slot)
    slot, run = _one_memory(mission, memories, None), Run(mission, f"tidy-{new_id(call.origin.id)[:8]}")
    before, found = await examine(core, slot)
    await trio.to_thread.run_sync(write_copy, request.folder, before.texts)
    core[Runs].hold(call.caller.thread, run, "retro", draft=[slot.slot_name, request.folder])
    since = float(core.store.db.fact(f"tidied/{mission}/{slot}") or 0)
    new = await trio.to_thread.run_sync(
        lambda: [p.name for p in _pages(core, run) if p.stat().st_ctime >= since]
    )
    started = started_run(core, run, [*core.slots.of_mission(mission), slot])
    return Briefing(started, slot, tidying.render_prompt(slot, found, new), sorted(before.others))


@handles
async def _propose_edits(call: Call, request: ProposeEdits) -> Submission | None:
    core, author, submission = call.core, _author(call), None
    if request.edits:
        tidying.refuse_unfit(core.memory(request.slot).slot.spec, request.edits)
        submission, _, _ = await core[Inbox].add(request.slot, author, Proposal(), request.edits)
    core.store.db.set_fact(f"tidied/{author.mission}/{request.slot}", request.began)
    return submission

"""`slotfs retro`: an agent looks back on a finished run, and may propose one thing."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backends.anchor import closing
from fsmount import protocol
from fsmount.client.history.diffs import diffs_of_run
from fsmount.client.history.queries import HistoryClient
from fsmount.client.launch import ensure_mounted
from fsmount.client.runs import StartedRun
from fsmount.client.slots import Slots
from fsmount.host.places import Places
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.plan import Sandbox, inherited_environment
from fsmount.sandbox.run import RunOptions
from fsmount.sandbox.supervise import Exchange
from policy.addresses import Address, resolve_slot
from policy.callers import Run
from policy.context.excerpts import excerpt
from policy.errors import SlotfsError, UsageError
from policy.learning.proposals import LARGEST_PROPOSAL, Submission
from policy.learning.retro import read_answer, render_prompt
from policy.names import LESSONS_FILE, MISSION_SLOT, SANDBOX_SLOTS
from policy.runs.sandbox import SandboxSettings
from policy.text import decode


class RetroOptions(NamedTuple):
    run: str
    outcome: str | None
    slot: str | None
    seconds: float
    writes: Sequence[str]
    network: bool


def run_retro(places: Places, options: RetroOptions, command: Sequence[str]) -> Submission | None:
    asked = SandboxSettings(options.writes, network=None if options.network else False)
    RunOptions(None, None, asked, sandbox=True).refuse_unfit()
    daemon = ensure_mounted(places).daemon
    run = StartedRun(daemon.ask(protocol.StartRetro(options.run)), daemon.mountpoint)
    info = daemon.ask(protocol.DescribeSandbox(run.mission))
    sandbox = Sandbox(
        info.hidden, info.settings._replace(write=()).refined(asked), places.home, writes_in_workdir=False
    )
    address = _destination(run, options.slot)
    prompt = render_prompt(
        Run(run.mission, run.id),
        options.outcome,
        [entry.diff for entry in diffs_of_run(HistoryClient(daemon), f"{run.mission}/{run.id}")],
        _lessons(Slots.in_mount(run.mission, run.mountpoint, [address])),
        has_scratchpad=run.has_scratchpad,
    )
    binds = bubblewrap.bind_arguments([bind._replace(read_only=True) for bind in run.binds()])
    environment = inherited_environment(info.hidden) | run.variables(SANDBOX_SLOTS)
    environment.pop("TMPDIR", None)
    with _asking(prompt, options.seconds) as (exchange, output):
        status = sandbox.run(binds, command, environment, exchange)
    if status:
        raise SlotfsError(
            f"The command exited with {status}, so nothing was proposed. Mend it and try again."
        )
    if read_answer(bytes(output)) is None:
        return None
    return daemon.ask(protocol.ProposeForRun(f"{run.mission}/{run.id}", address, bytes(output)))


def _destination(run: StartedRun, named: str | None) -> Address:
    """The memory that gets the proposal."""
    memories = [address for address in run.slots.values() if address.is_memory]
    if named is None and len(memories) == 1:
        return memories[0]
    try:
        return resolve_slot(named or MISSION_SLOT, memories, run.mission)
    except UsageError:
        known = ", ".join(sorted(address.slot_name for address in memories)) or "none"
        raise UsageError(
            f"Mission {run.mission} has no memory `{named or MISSION_SLOT}`."
            f" Name one with --slot; it has: {known}."
        ) from None


def _lessons(slots: Slots) -> str:
    """As a run would be given them."""
    (brief,) = slots.briefs()
    notes = (note.without_boilerplate() for note in brief.notes if note.path == LESSONS_FILE)
    parts = (excerpt(note, brief.warn_at, newest_only=True) for note in notes)
    return "".join(decode(part.first + part.last) for part in parts)


@contextlib.contextmanager
def _asking(prompt: str, seconds: float) -> Iterator[tuple[Exchange, bytearray]]:
    output, deadline = bytearray(), time.monotonic() + seconds
    outlet, inlet = os.pipe()
    os.set_blocking(outlet, False)

    def collect() -> None:
        with contextlib.suppress(BlockingIOError):
            output.extend(os.read(outlet, LARGEST_PROPOSAL + 1))
        if len(output) > LARGEST_PROPOSAL:
            read_answer(bytes(output))

    def attend() -> None:
        collect()
        if time.monotonic() > deadline:
            raise SlotfsError(
                f"The command timed out after {seconds:g} s, so nothing was proposed."
                " Allow more with --timeout."
            )

    with closing(outlet), closing(inlet), open(os.memfd_create("prompt"), "w+b") as question:
        question.write(prompt.encode())
        question.seek(0)
        yield Exchange(question.fileno(), inlet, attend), output
        collect()

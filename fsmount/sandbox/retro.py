"""`slotfs retro`: an agent looks back on a finished run, and may propose one thing."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backends.anchor import closing
from fsmount.client.history.archive import Archive
from fsmount.client.history.diffs import diffs_of_run
from fsmount.client.launch import ensure_mounted
from fsmount.client.runs import StartedRun
from fsmount.client.slots import Slots
from fsmount.host.places import Places
from fsmount.host.surroundings import Surroundings
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.plan import Sandbox, inherited_environment
from fsmount.sandbox.run import RunOptions
from fsmount.sandbox.supervise import Exchange
from policy.callers import Run
from policy.errors import SlotfsError, UsageError
from policy.excerpts import excerpt
from policy.names import LESSONS_FILE, MISSION_SLOT, SANDBOX_SLOTS, SCRATCH_SLOT
from policy.proposals import LARGEST_PROPOSAL, Submission, submission_from
from policy.retro import read_answer, render_prompt
from policy.sandbox import SandboxSettings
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
    around = Surroundings.from_json(daemon.ask("surroundings"))
    run = StartedRun(
        **daemon.ask("start_retro", name=options.run), expires=None, links="", mountpoint=daemon.mountpoint
    )
    configured = SandboxSettings(*daemon.ask("sandbox_settings", mission=run.mission))
    settings = configured._replace(write=()).refined(asked)
    sandbox = Sandbox(around, settings, places.home, writes_in_workdir=False)
    address = _destination(run, options.slot)
    prompt = render_prompt(
        Run(run.mission, run.id),
        options.outcome,
        [entry.diff for entry in diffs_of_run(Archive(daemon), f"{run.mission}/{run.id}")],
        _lessons(Slots(run.mission, {MISSION_SLOT: f"{run.mountpoint}/{address}"})),
        has_scratchpad=run.has_scratchpad,
    )
    binds = bubblewrap.bind_arguments([bind._replace(read_only=True) for bind in run.binds()])
    environment = inherited_environment(around) | run.variables(SANDBOX_SLOTS)
    environment.pop("TMPDIR", None)
    with _asking(prompt, options.seconds) as (exchange, output):
        status = sandbox.run(binds, command, environment, exchange)
    if status:
        raise SlotfsError(
            f"The command exited with {status}, so nothing was proposed. Mend it and try again."
        )
    if read_answer(bytes(output)) is None:
        return None
    return submission_from(
        daemon.ask("propose", run=f"{run.mission}/{run.id}", slot=address, output=decode(bytes(output)))
    )


def _destination(run: StartedRun, named: str | None) -> str:
    """The address of the memory that gets the proposal."""
    memories = {name: address for name, address in run.slots.items() if name != SCRATCH_SLOT}
    if named is None:
        named = next(iter(memories)) if len(memories) == 1 else MISSION_SLOT
    for name, address in memories.items():
        if named.rstrip("/") in (name, address):
            return address
    known = ", ".join(sorted(memories)) or "none"
    raise UsageError(f"Mission {run.mission} has no memory `{named}`. Name one with --slot; it has: {known}.")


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

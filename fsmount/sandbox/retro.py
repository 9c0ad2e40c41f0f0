"""`slotfs retro`: an agent looks back on a finished run, and may propose one thing."""

import contextlib
import os

from backends.anchor import closing
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.runs import StartedRun
from fsmount.client.slots import Slots
from fsmount.context.excerpts import excerpt
from fsmount.conversations.following import pages_of
from fsmount.learning.proposals import LARGEST_PROPOSAL
from fsmount.learning.read_only_run import ReadOnlyRun, one_memory
from fsmount.learning.retro import read_answer, render_prompt
from policy.callers import Run
from policy.names import LESSONS_FILE
from policy.text import decode


def run_retro(
    daemon: Daemon, read_only: ReadOnlyRun, name: str, outcome: str | None, slot: str | None
) -> protocol.Proposed | None:
    run = StartedRun(daemon.ask(protocol.StartRetro(name)), daemon.mountpoint)
    address = one_memory(
        run.mission, [address for address in run.slots.values() if address.traits.history], slot
    )
    prompt = render_prompt(
        Run(run.mission, run.id),
        outcome,
        [entry.diff for entry in daemon.ask(protocol.DiffRun(f"{run.mission}/{run.id}", mask=True))],
        _lessons(Slots.in_mount(run.mission, run.mountpoint, [address])),
        [decode(page.read_bytes()) for page, head in pages_of(daemon, run) if run.id in head.runs],
        has_scratchpad=run.has_scratchpad,
    )
    output, (outlet, inlet) = bytearray(), os.pipe()
    os.set_blocking(outlet, False)

    def collect() -> None:
        with contextlib.suppress(BlockingIOError):
            output.extend(os.read(outlet, LARGEST_PROPOSAL + 1))
        if len(output) > LARGEST_PROPOSAL:
            read_answer(bytes(output))

    with closing(outlet), closing(inlet):
        read_only.run(daemon, run, prompt, inlet, attend=collect)
        collect()
    if read_answer(bytes(output)) is None:
        return None
    return daemon.ask(protocol.ProposeForRun(f"{run.mission}/{run.id}", address, bytes(output)))


def _lessons(slots: Slots) -> str:
    """As a run would be given them."""
    (context,) = slots.contexts()
    notes = (note.without_boilerplate() for note in context.notes if note.path == LESSONS_FILE)
    parts = (excerpt(note, context.warn_at, newest_only=True) for note in notes)
    return "".join(decode(part.first + part.last) for part in parts)

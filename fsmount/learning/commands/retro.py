"""`slotfs retro`: an agent looks back on a finished run, and may propose one thing."""

import contextlib
import os

from backends.anchor import closing
from fsmount.cli.options import AS_JSON, COMMAND, NO_NETWORK, WRITES, Command, argument, option
from fsmount.cli.output import out, out_json
from fsmount.learning.commands._read_only_run import ReadOnlyRun, read_only_run
from fsmount.learning.proposals import LARGEST_PROPOSAL
from fsmount.learning.requests import Briefing, ProposeLesson, StartRetro
from fsmount.learning.retro import read_answer
from fsmount.runs.commands._launch import Program


@Command("Learning")
def retro(
    run: str = argument("RUN", "A run that has ended."),
    command: list[str] = COMMAND,
    outcome: str | None = option("--outcome", "TEXT", "How the run turned out."),
    slot: str | None = option("--slot", "SLOT", "The memory to propose to. By default the mission's."),
    timeout: str = option("--timeout", "T", "Such as 90s or 10m.", "10m"),
    writes: list[str] | None = WRITES,
    no_network: bool = NO_NETWORK,
    as_json: bool = AS_JSON,
) -> None:
    """Have an agent look back on a run, with everything read-only, and propose a lesson or nothing.

    The command gets a prompt on standard input, and prints one JSON object.

    Example: slotfs retro last --outcome "tests failed" -- claude -p
    """
    read_only = read_only_run(Program.plain(command), timeout, writes, no_network)
    briefing = StartRetro(run, slot, outcome).ask()
    proposal, replaced = ProposeLesson(briefing.slot, _answer(read_only, briefing)).ask() or (None, [])
    if as_json:
        out_json({"proposal": proposal and proposal.to_json(), "replaced": [one.id for one in replaced]})
        return
    out(f"Proposed {proposal}. Review it with `slotfs inbox`." if proposal else "Nothing was proposed")
    out(*(f"It replaces {earlier}, which is kept as rejected." for earlier in replaced))


def _answer(read_only: ReadOnlyRun, briefing: Briefing) -> bytes:
    output, (outlet, inlet) = bytearray(), os.pipe()
    os.set_blocking(outlet, False)

    def collect() -> None:
        with contextlib.suppress(BlockingIOError):
            output.extend(os.read(outlet, LARGEST_PROPOSAL + 1))
        if len(output) > LARGEST_PROPOSAL:
            read_answer(bytes(output))  # It refuses that much.

    with closing(outlet), closing(inlet):
        read_only.run(briefing.run, briefing.prompt, inlet, attend=collect)
        collect()
    return bytes(output)

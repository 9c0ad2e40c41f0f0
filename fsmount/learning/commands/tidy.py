"""`slotfs tidy`: a report; or an agent cleans up a private copy of a memory, and that becomes a proposal."""

import contextlib
import shlex
import sys
import time

from fsmount.cli.options import AS_JSON, MISSION, NO_NETWORK, ONLY_SLOT, WRITES, Command, argument, option
from fsmount.cli.output import TERMINAL, notify, out, out_json
from fsmount.daemon.call import Call, HandBack
from fsmount.learning.briefing import examine, memories_meant
from fsmount.learning.commands._read_only_run import read_only_run
from fsmount.learning.commands._reviewing import print_sizes
from fsmount.learning.drafts import edits_between, read_folder
from fsmount.learning.requests import ProposeEdits, StartTidy
from fsmount.learning.tidying import report_line
from fsmount.programs.commands._start import agent_program
from fsmount.runs.commands._launch import Program
from fsmount.sandbox.plan import private_folder
from fsmount.sandbox.started_run import Bind
from policy.text import count


def _with_agent(
    command: list[str] | None,
    agent: str | None,
    mission: str | None,
    slot: str | None,
    timeout: str,
    writes: list[str] | None,
    no_network: bool,
    as_json: bool,
) -> None:
    with (
        contextlib.nullcontext(Program.plain(command or []))
        if agent is None
        else agent_program(agent, command or [], notify, sandboxed=True, read_only=True) as program,
        private_folder() as copy,
    ):
        read_only, began = read_only_run(program, timeout, writes, no_network), time.time()
        briefing = StartTidy(mission, slot, copy).ask()
        before, writable = read_folder(copy, briefing.slot), Bind(briefing.slot.slot_name, copy)
        before.others.update(briefing.others)
        read_only.run(briefing.run, briefing.prompt, sys.stderr.fileno(), writable=writable)
        edits = edits_between(before, read_folder(copy, briefing.slot))
    submission = ProposeEdits(briefing.slot, edits, began).ask()
    if as_json:
        out_json({"proposal": submission and submission.to_json()})
    elif submission is None:
        out("The command changed nothing, so nothing was proposed")
    else:
        print_sizes(TERMINAL, submission.edits)
        out(f"Proposed {submission}. Review it with `slotfs inbox`.")


@Command("Learning", in_client=_with_agent)
async def tidy(
    call: Call,
    command: list[str] | None = argument("[-- COMMAND...]", "An agent; or arguments for --agent."),
    agent: str | None = option("--agent", "PROGRAM", "Have this agent program clean up."),
    mission: str | None = MISSION,
    slot: str | None = ONLY_SLOT,
    timeout: str = option("--timeout", "T", "Such as 90s or 10m.", "20m"),
    writes: list[str] | None = WRITES,
    no_network: bool = NO_NETWORK,
    as_json: bool = AS_JSON,
) -> None:
    """Report what could be cleaned up in memory. With an agent, have that propose the clean-up.

    The agent gets the report on standard input, and a private copy of one memory to edit.

    Example: slotfs tidy --agent claude
    """
    if agent is not None or command:
        raise HandBack
    _, memories = await memories_meant(call, mission, slot)
    findings = [finding for address in memories for finding in (await examine(call.core, address))[1]]
    if as_json:
        call.out_json({"findings": [one.to_json() | {"message": report_line(one)} for one in findings]})
        return
    call.out(*map(report_line, findings), f"{count(len(findings), 'finding')}. Nothing was changed.")
    for address in dict.fromkeys(finding.slot for finding in findings):
        call.out(
            f"To have an agent propose a clean-up: slotfs tidy --slot {shlex.quote(address)} --agent claude"
        )

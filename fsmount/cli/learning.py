"""Commands for learning across runs."""

import contextlib
import sys

from fsmount.cli import reviewing
from fsmount.cli.options import (
    AS_JSON,
    COMMAND,
    MISSION,
    NEEDLESS_YES,
    NO_NETWORK,
    ONLY_SLOT,
    WRITES,
    argument,
    flag,
    option,
)
from fsmount.cli.output import notify, out, out_json, out_lines
from fsmount.cli.remote import warn_of_unusable
from fsmount.cli.tidying import print_cleanup, print_report
from fsmount.client.activity import find_run
from fsmount.client.launch import mounted
from fsmount.host.places import find_places
from fsmount.learning.drafts import memories_meant
from fsmount.learning.read_only_run import ReadOnlyRun, one_memory
from fsmount.learning.review import Learned, Review
from fsmount.runs.launch import Program, RunOptions
from fsmount.sandbox.retro import run_retro
from fsmount.sandbox.tidy import run_tidy
from policy.errors import SlotfsError, UsageError
from policy.runs.sandbox import SandboxSettings
from policy.text import count
from policy.units import parse_duration

_PROPOSAL = argument("ID", "As `inbox` shows it.")


def _read_only_run(program: Program, timeout: str, writes: list[str] | None, no_network: bool) -> ReadOnlyRun:

    try:
        seconds = parse_duration(timeout + "s" if timeout[-1:].isdigit() else timeout)
    except ValueError as expected:
        raise UsageError(f"--timeout cannot be `{timeout}`. Write {expected}.") from None
    settings = SandboxSettings(writes or (), network=False if no_network else None)
    RunOptions(None, None, settings, sandbox=True).refuse_unfit()
    mounted().require_tree()
    return ReadOnlyRun(program, settings, seconds, find_places().home)


def tidy(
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
    from fsmount.programs.start import agent_program

    daemon = mounted()
    mission, memories = memories_meant(daemon, mission, slot)
    if agent is None and not command:
        print_report(daemon, memories, as_json=as_json)
        return
    with (
        contextlib.nullcontext(Program.plain(command or []))
        if agent is None
        else agent_program(agent, command or [], notify, sandboxed=True, read_only=True)
    ) as program:
        read_only = _read_only_run(program, timeout, writes, no_network)
        submission = run_tidy(daemon, read_only, mission, one_memory(mission, memories, None))
    print_cleanup(submission, as_json=as_json)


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

    read_only = _read_only_run(Program.plain(command), timeout, writes, no_network)
    done = run_retro(daemon := mounted(), read_only, find_run(daemon, run), outcome, slot)
    replaced = done.replaced if done else []
    if as_json:
        out_json({"proposal": done and done.submission.to_json(), "replaced": [one.id for one in replaced]})
        return
    out(f"Proposed {done.submission}. Review it with `slotfs inbox`." if done else "Nothing was proposed")
    for earlier in replaced:
        out(f"It replaces {earlier}, which is kept as rejected.")


def inbox(
    step: bool = flag("--review", "Decide on each in turn, at a terminal."), as_json: bool = AS_JSON
) -> None:
    """Show the proposals that wait for review, and the learning branches that are not merged.

    Example: slotfs inbox --review
    """

    if step and (as_json or not sys.stdin.isatty()):
        raise UsageError("--review needs a terminal, and prints no JSON. Use `accept ID` and `reject ID`.")
    review = Review(daemon := mounted())
    warn_of_unusable(daemon)
    pending, branches = review.pending(), review.open_branches()
    if as_json:
        proposals = [review.to_json(one) | {"diff": review.diff(one)} for one in pending]
        out_json({"proposals": proposals, "branches": branches})
        return
    if step and pending:
        reviewing.step_through(review, pending)
        return
    for submission in pending:
        reviewing.print_proposal(review, submission)
    out("Decide with `slotfs accept ID` or `slotfs reject ID`." if pending else "No proposals are waiting")
    if any(review.is_for_git(one) and not one.edits for one in pending):
        out("`slotfs learn` puts those for a git memory on a branch, for review in the repository.")
    for branch in branches:
        out(f"Open learning branch: {branch['branch']} in {branch['repo']}")


def accept(
    given: str = _PROPOSAL,
    edit: bool = flag("--edit", "Reword it in your editor first."),
    text: str | None = option("--text", "TEXT", "Its new wording."),
    as_json: bool = AS_JSON,
    yes: bool = NEEDLESS_YES,
) -> None:
    """Let a proposal in: a lesson as a dated bullet that names its run, and a clean-up whole or not at all.

    Example: slotfs accept 5d41402abc4b
    """

    if edit and text is not None:
        raise UsageError("Give either --edit or --text.")
    review = Review(mounted())
    wording = reviewing.edited(review.find(given)) if edit else text
    reviewing.accept(review, given, wording, as_json=as_json)


def reject(given: str = _PROPOSAL, as_json: bool = AS_JSON, yes: bool = NEEDLESS_YES) -> None:
    """Take a proposal out of the inbox. `accept` can still let it in, for as long as history is kept.

    Example: slotfs reject 5d41402abc4b
    """
    review = Review(mounted())
    submission = review.reject(given)
    if as_json:
        out_json(review.to_json(submission) | {"state": "rejected"})
    else:
        out(f"Rejected {submission.id}")


def learn(
    dry_run: bool = flag("--dry-run", "Only show what would be committed."), as_json: bool = AS_JSON
) -> None:
    """Put the pending proposals of git memories on the day's branch, for review. It never merges.

    Example: slotfs learn --dry-run
    """
    results = list(Review(mounted()).learn(dry_run=dry_run))
    learned = [result for result in results if not isinstance(result, SlotfsError)]
    errors = [str(result) for result in results if isinstance(result, SlotfsError)]
    if as_json:
        out_json({"dry_run": dry_run, "branches": [one._asdict() for one in learned], "errors": errors})
    elif not results:
        out("No proposals are waiting for a git memory")
    for one in () if as_json else learned:
        _print_learned(one, dry_run)
    if errors:
        raise SlotfsError(" ".join(errors))


def _print_learned(learned: Learned, dry_run: bool) -> None:
    out_lines(learned.diff)
    what = f"{count(len(learned.proposals), 'proposal')} on {learned.branch} in {learned.repo}"
    if dry_run:
        out(f"Would put {what}")
        return
    out(f"Put {what}" + (f", and pushed it to {learned.remote}" if learned.remote else ""))
    for notice in learned.remarks:
        out(notice)
    if learned.branch != learned.base:
        out(f"Review and merge: {learned.pull_request or learned.branch}, into {learned.base}")

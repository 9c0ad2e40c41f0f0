"""Commands for learning across runs."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fsmount.cli.options import AsJson, Command, Config, Home, Mission, NeedlessYes, NoNetwork, Writes
from fsmount.cli.output import err, out, out_json, out_lines
from fsmount.host.places import Places, find_places
from policy.errors import SlotfsError, UsageError
from policy.text import count

if TYPE_CHECKING:
    from fsmount.client.learning import Learned, Review
    from fsmount.sandbox.read_only_run import ReadOnlyRun
    from fsmount.sandbox.run import Program

ProposalId = Annotated[str, typer.Argument(metavar="ID", help="As `inbox` shows it.")]
Timeout = Annotated[str, typer.Option("--timeout", metavar="T", help="Such as 90s or 10m.")]


def _read_only_run(
    program: "Program", places: Places, timeout: str, writes: list[str] | None, no_network: bool
) -> "ReadOnlyRun":
    from fsmount.sandbox.read_only_run import ReadOnlyRun
    from fsmount.sandbox.run import RunOptions
    from policy.runs.sandbox import SandboxSettings
    from policy.units import parse_duration

    try:
        seconds = parse_duration(timeout + "s" if timeout[-1:].isdigit() else timeout)
    except ValueError as expected:
        raise UsageError(f"--timeout cannot be `{timeout}`. Write {expected}.") from None
    settings = SandboxSettings(writes or (), network=False if no_network else None)
    RunOptions(None, None, settings, sandbox=True).refuse_unfit()
    return ReadOnlyRun(program, settings, seconds, places.home)


def tidy(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="An agent; or arguments for --agent."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="claude|codex|gemini", help="Have this program clean up.")
    ] = None,
    mission: Mission = None,
    slot: Annotated[str | None, typer.Option("--slot", metavar="SLOT", help="Only this memory.")] = None,
    timeout: Timeout = "20m",
    writes: Writes = None,
    no_network: NoNetwork = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Report what could be cleaned up in memory. With an agent, have that propose the clean-up.

    The agent gets the report on standard input, and a private copy of one memory to edit.

    Example: slotfs tidy --agent claude
    """
    from fsmount.agents.start import agent_program
    from fsmount.cli.tidying import print_cleanup, print_report
    from fsmount.client.launch import ensure_mounted
    from fsmount.client.tidying import memories_meant
    from fsmount.sandbox.read_only_run import one_memory
    from fsmount.sandbox.run import Program
    from fsmount.sandbox.tidy import run_tidy

    places = find_places(home, config)
    daemon = ensure_mounted(places).daemon
    mission, memories = memories_meant(daemon, mission, slot)
    if agent is None and not command:
        print_report(daemon, memories, as_json=as_json)
        return
    with (
        contextlib.nullcontext(Program.plain(command or []))
        if agent is None
        else agent_program(
            agent, command or [], lambda line: err(f"slotfs: {line}"), sandboxed=True, read_only=True
        )
    ) as program:
        read_only = _read_only_run(program, places, timeout, writes, no_network)
        submission = run_tidy(daemon, read_only, mission, one_memory(mission, memories, None))
    print_cleanup(submission, as_json=as_json)


def _review(home: str | None, config: str | None) -> "Review":
    from fsmount.client.launch import ensure_mounted
    from fsmount.client.learning import Review

    return Review(ensure_mounted(find_places(home, config)).daemon)


def retro(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run that has ended.")],
    command: Command,
    outcome: Annotated[
        str | None, typer.Option("--outcome", metavar="TEXT", help="How the run turned out.")
    ] = None,
    slot: Annotated[
        str | None,
        typer.Option("--slot", metavar="SLOT", help="The memory to propose to. By default the mission's."),
    ] = None,
    timeout: Timeout = "10m",
    writes: Writes = None,
    no_network: NoNetwork = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Have an agent look back on a run, with everything read-only, and propose a lesson or nothing.

    The command gets a prompt on standard input, and prints one JSON object.

    Example: slotfs retro k3f9x0a1b2c4 --outcome "tests failed" -- claude -p
    """
    from fsmount.client.launch import ensure_mounted
    from fsmount.sandbox.retro import run_retro
    from fsmount.sandbox.run import Program

    places = find_places(home, config)
    read_only = _read_only_run(Program.plain(command), places, timeout, writes, no_network)
    done = run_retro(ensure_mounted(places).daemon, read_only, run, outcome, slot)
    replaced = done.replaced if done else []
    if as_json:
        out_json({"proposal": done and done.submission.to_json(), "replaced": [one.id for one in replaced]})
        return
    out(f"Proposed {done.submission}. Review it with `slotfs inbox`." if done else "Nothing was proposed")
    for earlier in replaced:
        out(f"It replaces {earlier}, which is kept as rejected.")


def inbox(
    step: Annotated[bool, typer.Option("--review", help="Decide on each in turn, at a terminal.")] = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show the proposals that wait for review, and the learning branches that are not merged.

    Example: slotfs inbox --review
    """
    from fsmount.cli import reviewing

    if step and (as_json or not sys.stdin.isatty()):
        raise UsageError("--review needs a terminal, and prints no JSON. Use `accept ID` and `reject ID`.")
    review = _review(home, config)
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
    given: ProposalId,
    edit: Annotated[bool, typer.Option("--edit", help="Reword it in your editor first.")] = False,
    text: Annotated[str | None, typer.Option("--text", metavar="TEXT", help="Its new wording.")] = None,
    as_json: AsJson = False,
    yes: NeedlessYes = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Let a proposal in: a lesson as a dated bullet that names its run, and a clean-up whole or not at all.

    Example: slotfs accept 5d41402abc4b
    """
    from fsmount.cli import reviewing

    if edit and text is not None:
        raise UsageError("Give either --edit or --text.")
    review = _review(home, config)
    wording = reviewing.edited(review.find(given)) if edit else text
    reviewing.accept(review, given, wording, as_json=as_json)


def reject(
    given: ProposalId,
    as_json: AsJson = False,
    yes: NeedlessYes = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Take a proposal out of the inbox. `accept` can still let it in, for as long as history is kept.

    Example: slotfs reject 5d41402abc4b
    """
    review = _review(home, config)
    submission = review.reject(given)
    if as_json:
        out_json(review.to_json(submission) | {"state": "rejected"})
    else:
        out(f"Rejected {submission.id}")


def learn(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be committed.")] = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Put the pending proposals of git memories on the day's branch, for review. It never merges.

    Example: slotfs learn --dry-run
    """
    results = list(_review(home, config).learn(dry_run=dry_run))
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


def _print_learned(learned: "Learned", dry_run: bool) -> None:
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

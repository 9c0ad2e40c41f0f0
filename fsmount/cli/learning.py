"""Commands for learning across runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from fsmount.cli.options import AsJson, Command, Config, Home, NeedlessYes, NoNetwork, Writes
from fsmount.cli.output import err, out, out_json, out_lines
from fsmount.host.places import find_places
from policy.errors import SlotfsError, UsageError
from policy.text import count

if TYPE_CHECKING:
    from fsmount.client.learning import Learned, Review

ProposalId = Annotated[str, typer.Argument(metavar="ID", help="As `inbox` shows it.")]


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
    timeout: Annotated[str, typer.Option("--timeout", metavar="T", help="Such as 90s or 10m.")] = "10m",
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
    from fsmount.sandbox.retro import RetroOptions, run_retro
    from policy.units import parse_duration

    try:
        seconds = parse_duration(timeout + "s" if timeout[-1:].isdigit() else timeout)
    except ValueError as expected:
        raise UsageError(f"--timeout cannot be `{timeout}`. Write {expected}.") from None
    options = RetroOptions(run, outcome, slot, seconds, writes or [], not no_network)
    submission = run_retro(find_places(home, config), options, command)
    if as_json:
        out_json({"proposal": submission and submission.to_json()})
    else:
        out(
            f"Proposed {submission}. Review it with `slotfs inbox`." if submission else "Nothing was proposed"
        )


def inbox(as_json: AsJson = False, home: Home = None, config: Config = None) -> None:
    """Show the proposals that wait for review, and the learning branches that are not merged.

    Example: slotfs inbox
    """
    review = _review(home, config)
    diffs = {submission: review.diff(submission) for submission in review.pending()}
    branches = review.open_branches()
    if as_json:
        proposals = [submission.to_json() | {"diff": diff} for submission, diff in diffs.items()]
        out_json({"proposals": proposals, "branches": branches})
        return
    for submission, diff in diffs.items():
        out(str(submission))
        if submission.proposal.summary:
            out(f"Summary: {submission.proposal.summary}")
        out_lines(f"{diff}\n")
    out("Decide with `slotfs accept ID` or `slotfs reject ID`." if diffs else "No proposals are waiting")
    if any(map(review.is_for_git, diffs)):
        out("`slotfs learn` puts those for a git memory on a branch, for review in the repository.")
    for branch in branches:
        out(f"Open learning branch: {branch['branch']} in {branch['repo']}")


def accept(given: ProposalId, as_json: AsJson = False, home: Home = None, config: Config = None) -> None:
    """Let a proposal in, as a dated bullet that names its run.

    Example: slotfs accept 5d41402abc4b
    """
    from fsmount.client.rpc import warnings_in
    from policy.learning.proposals import Verdict

    review = _review(home, config)
    submission = review.accept(given)
    place, is_new = review.place(submission), submission.verdict in (Verdict.PENDING, Verdict.REJECTED)
    if as_json:
        out_json(
            submission.to_json() | {"path": str(place)} | ({"state": Verdict.ACCEPTED} if is_new else {})
        )
    else:
        out(
            f"Accepted {submission.id} into {place}"
            if is_new
            else f"{submission.id} is {submission.verdict} already"
        )
    if is_new and review.is_for_git(submission):
        err("That is a change in the repository's work tree. Commit it.")
    for warning in warnings_in(review.folder_of(place.slot)):
        err(f"Warning: {warning}")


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
    submission = _review(home, config).reject(given)
    if as_json:
        out_json(submission.to_json() | {"state": "rejected"})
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

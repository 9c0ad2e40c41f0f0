"""`slotfs redact`: the preview, the question, and what is left afterwards."""

import getpass
import os
import sys
from collections import Counter
from typing import NamedTuple

from fsmount import protocol
from fsmount.cli.output import confirm, err, out, out_json
from fsmount.cli.versions import print_versions
from fsmount.client.connection import Daemon
from fsmount.client.paths import in_memory
from fsmount.history.leftovers import leftovers
from fsmount.history.restoring import pick
from policy.errors import SlotfsError
from policy.redacting import LARGEST_TEXT, MARKER, Secret
from policy.text import count
from policy.versions import version_number

_NOT_SEARCHED = (
    "This did not search for the text itself: other notes, edited copies in other files' versions, proposals,"
    " scratchpads, git commits and other machines may have it. `slotfs redact --text -` does."
)


class Options(NamedTuple):
    dry_run: bool
    yes: bool
    as_json: bool


def redact_path(daemon: Daemon, given: str, version: str | None, options: Options) -> None:
    place = in_memory(daemon, given)
    known = daemon.ask(protocol.ListVersions(place))
    if not known:
        raise SlotfsError(f"History has nothing of {place}. `slotfs log {place.slot}` shows what it has.")
    number = pick(known, place, version_number(version) or 0).id if version else None
    plan = daemon.ask(protocol.PlanRedaction(place, number))
    numbers = [version.id for version in plan.versions]
    if not options.as_json or not (options.yes or options.dry_run):
        print_versions(plan.versions[::-1], as_json=False)
    if numbers and not options.dry_run:
        confirm(f"Remove the content of {count(len(numbers), 'version')} for good?", yes=options.yes)
        numbers = daemon.ask(protocol.RedactVersions(numbers))
    if options.as_json:
        still_in = list(map(str, plan.still_in))
        out_json(
            {
                "dry_run": options.dry_run,
                "redacted": numbers,
                "still_in": still_in,
                "not_searched": _NOT_SEARCHED,
            }
        )
        return
    out(f"{'Would redact' if options.dry_run else 'Redacted'} {count(len(numbers), 'version')}")
    for file in plan.still_in:
        err(
            f"Warning: {file} itself still has that content. If it should go, edit the file and redact again."
        )
    err(_NOT_SEARCHED)


def read_secret() -> bytes:
    """At a terminal it is one line, which is not shown."""
    given = (
        os.fsencode(getpass.getpass("Text to redact: "))
        if sys.stdin.isatty()
        else sys.stdin.buffer.read(LARGEST_TEXT + 1)
    )
    Secret(given)  # So that a bad one is refused before anything is mounted.
    return given


def redact_text(daemon: Daemon, given: bytes, options: Options) -> None:
    """Fails at the end if a memory may still have it."""
    report = daemon.ask(protocol.RedactText(given, dry_run=True))
    is_found = bool(report.notes or report.versions or report.proposals or report.conversations)
    if not options.as_json or not (options.yes or options.dry_run):
        _print_holders(report)
    if not options.dry_run:
        if is_found:
            confirm(
                f"Replace it there with {MARKER.decode()}, for good?", yes=options.yes, input_is_taken=True
            )
        # Also if nothing holds it: a version that was merged or has expired may have left it in free pages.
        report = daemon.ask(protocol.RedactText(given, dry_run=False))
    elsewhere = list(leftovers(daemon, Secret(given), report))
    if options.as_json:
        out_json(
            {
                "dry_run": options.dry_run,
                "notes": list(map(str, report.notes)),
                "redacted": [version.id for version in report.versions],
                "proposals": report.proposals,
                "conversations": report.conversations,
                "left": report.left,
                "elsewhere": elsewhere,
            }
        )
    else:
        notes, versions = count(len(report.notes), "note"), count(len(report.versions), "version")
        proposals = count(len(report.proposals), "proposal")
        out(f"{'Would replace' if options.dry_run else 'Replaced'} it in {notes}, {versions} and {proposals}")
        if report.conversations:
            out(f"And in {count(len(report.conversations), 'conversation')}")
        for line in [*report.left, *elsewhere]:
            err(f"Warning: {line}")
        err("Backups and encoded copies were not searched. Revoke a leaked key.")
    if report.left and not options.dry_run:
        raise SlotfsError("A memory may still have the text. See to the warnings, and redact again.")


def _print_holders(report: protocol.TextRedaction) -> None:
    for place in report.notes:
        out(f"In the note {place}")
    for place, number in Counter(version.place for version in report.versions).items():
        out(f"In {count(number, 'version')} of {place}")
    for page in report.conversations:
        out(f"In conversations/{page}")
    for proposal in report.proposals:
        out(f"In the proposal {proposal}")

"""`slotfs redact`: the preview, the question, and what is left afterwards."""

from collections import Counter
from typing import NamedTuple

import trio

from backends.background import logging_errors
from backends.store import folder_of
from fsmount.admin.status import unmounted
from fsmount.cli.options import AS_JSON, YES, Command, flag, option
from fsmount.cli.requests import Count
from fsmount.daemon.call import Call
from fsmount.history import queries, redaction, retention
from fsmount.history.commands._leftovers import leftovers
from fsmount.history.commands._printing import ANY_PATH, VERSION, in_history, print_versions
from fsmount.history.database import History
from fsmount.history.restoring import pick
from fsmount.history.reverting import list_versions
from fsmount.history.secret_removal import NoteScrubber
from fsmount.sharing.git.syncing import GitLinks
from fsmount.sharing.team import Team
from policy.addresses import Address
from policy.errors import SlotfsError, UsageError
from policy.redacting import LARGEST_TEXT, MARKER, Redaction, Secret, drop_derived
from policy.text import count
from policy.versions import version_number

_NOT_SEARCHED = (
    "This did not search for the text itself: other notes, edited copies in other files' versions, proposals,"
    " scratchpads, git commits and other machines may have it. `slotfs redact --text -` does."
)


class _Options(NamedTuple):
    dry_run: bool
    asks: bool
    previews: bool
    as_json: bool


@Command("History")
async def redact(
    call: Call,
    path: str | None = ANY_PATH,
    text: str | None = option("--text", "-", "Replace the text on standard input, everywhere."),
    version: str | None = VERSION,
    dry_run: bool = flag("--dry-run", "Only show what would be removed."),
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Remove a secret for good: a text wherever slotfs holds it, or the past of a file. Who and when stay.

    Before you name a PATH, take the secret out of the file itself.

    Example: slotfs redact --text - < token.txt
    """
    previews = not call.is_confirmed and (not as_json or not (yes or dry_run))
    options = _Options(
        dry_run, asks=not (yes or dry_run or call.is_confirmed), previews=previews, as_json=as_json
    )
    if text is None and path is not None:
        await _redact_path(call, path, version, options)
    elif text == "-" and path is None and version is None:
        await _redact_text(call, Secret(call.input(LARGEST_TEXT + 1, "Text to redact: ")), options)
    else:
        raise UsageError(
            "Give either a PATH, or `--text -` with the text on standard input:"
            " other users can read a command line, and your shell keeps it."
        )


async def _redact_path(call: Call, given: str, version: str | None, options: _Options) -> None:
    core, place = call.core, await in_history(call, given)
    if not (known := await list_versions(core, place)):
        raise SlotfsError(f"History has nothing of {place}. `slotfs log {place.slot}` shows what it has.")
    number = pick(known, place, version_number(version) or 0).id if version else None
    plan = await redaction.plan_redaction(core, place, number)
    numbers = call.state(list[Count]) or [version.id for version in plan.versions]
    if options.previews:
        await call.render(print_versions, call, plan.versions[::-1], False)
    if numbers and options.asks:
        call.confirm(f"Remove the content of {count(len(numbers), 'version')} for good?", numbers)
    if numbers and not options.dry_run:
        await drop_derived(core.resources.redactors)
        versions = await core[History].read(lambda db: [queries.by_id(db, number) for number in numbers])
        async with core[Team].redacting({version.slot for version in versions if version}, numbers, None):
            numbers = await retention.erase(core[History], lambda db: redaction.redact(db, numbers))
    if options.as_json:
        found = {
            "redacted": numbers,
            "still_in": list(map(str, plan.still_in)),
            "not_searched": _NOT_SEARCHED,
        }
        call.out_json({"dry_run": options.dry_run, **found})
        return
    call.out(f"{'Would redact' if options.dry_run else 'Redacted'} {count(len(numbers), 'version')}")
    call.warn(
        f"{file} itself still has that content. If it should go, edit the file and redact again."
        for file in plan.still_in
    )
    call.err(_NOT_SEARCHED)


async def _replace_text(call: Call, secret: Secret, *, dry_run: bool) -> Redaction:
    core, team, job = call.core, call.core[Team], Redaction(secret, dry_run)
    memories = (await core.config.refresh()).memories
    await (core[History].catch_up() if dry_run else team.announce(secret, job.left))
    waiting = await team.redact_waiting(secret, dry_run=dry_run)
    # The notes come first: history saves what they held, and is scrubbed afterwards.
    for address in memories:
        notes = NoteScrubber(core.slots.root_of(address), call.caller, job)
        await notes.scrub()
        await notes.scrub_deleted(core.session.handles)
    stored = [address for address in map(Address, unmounted(core)) if address.is_memory]
    for address in stored:
        folder = f"{core.store.home}/{folder_of(address)}"
        await NoteScrubber(core.slots.open_unmounted(address), call.caller, job, folder).scrub()
    job.notes += [note for note in map(str, waiting) if note not in job.notes]
    async with team.redacting(() if dry_run else None, numbers := list[int](), job.left):
        for redactor in core.resources.redactors:
            await redactor(job)
        numbers += (version.id for version in job.versions)
    job.repositories.update(map(str, await core[History].read(queries.repositories)))
    for replica in () if dry_run else team.replicas():
        await logging_errors(team.redact_local_copies, replica)  # The command names what is left.
    return job


async def _redact_text(call: Call, secret: Secret, options: _Options) -> None:
    """Fails at the end if a memory may still have it."""
    variables = call.environment()
    if options.previews or options.dry_run:
        report = await _replace_text(call, secret, dry_run=True)
        if options.previews:
            _print_holders(call, report)
        if options.asks and (report.notes or report.versions or report.proposals or report.conversations):
            call.confirm(f"Replace it there with {MARKER.decode()}, for good?", input_is_taken=True)
    if not options.dry_run:
        # Also if nothing holds it: a version that was merged or has expired may have left it in free pages.
        report = await _replace_text(call, secret, dry_run=False)
    elsewhere = await trio.to_thread.run_sync(lambda: list(leftovers(call.core, secret, report, variables)))
    elsewhere += await call.core[GitLinks].holding(secret)
    if options.as_json:
        call.out_json(
            {
                "dry_run": options.dry_run,
                "notes": report.notes,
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
        call.out(
            f"{'Would replace' if options.dry_run else 'Replaced'} it in {notes}, {versions} and {proposals}"
        )
        if report.conversations:
            call.out(f"And in {count(len(report.conversations), 'conversation')}")
        call.warn([*report.left, *elsewhere])
        call.err("Backups and encoded copies were not searched. Revoke a leaked key.")
    if report.left and not options.dry_run:
        raise SlotfsError("A memory may still have the text. See to the warnings, and redact again.")


def _print_holders(call: Call, report: Redaction) -> None:
    versions = Counter(version.place for version in report.versions)
    call.out(
        *(f"In the note {place}" for place in report.notes),
        *(f"In {count(number, 'version')} of {place}" for place, number in versions.items()),
        *(f"In conversations/{page}" for page in report.conversations),
        *(f"In the proposal {proposal}" for proposal in report.proposals),
    )

"""Commands for history."""

import os
import stat

from fsmount import protocol
from fsmount.cli import redaction
from fsmount.cli.options import AS_JSON, YES, argument, flag, option
from fsmount.cli.output import confirm, err, out_json, out_lines
from fsmount.cli.remote import warn_of_unusable
from fsmount.cli.run_reports import SINCE, print_work, start_of
from fsmount.cli.versions import print_outcome, print_plan, print_versions
from fsmount.client.activity import find_run
from fsmount.client.files import mode_at
from fsmount.client.launch import mounted
from fsmount.client.paths import in_memory, is_projects_folder
from fsmount.history.steps import undo_prefix
from policy.errors import UsageError
from policy.text import count
from policy.versions import version_number

_PATH_HELP = "A real path, one that slotfs has printed, or one in the project's memory."
_ANY_PATH = argument("[PATH]", _PATH_HELP)
_OF_RUN = option("--run", "RUN", "Only what this run did.")
_VERSION = option("--version", "V", "A number that `log` shows.")


def log(
    path: str | None = _ANY_PATH,
    run: str | None = _OF_RUN,
    since: str | None = SINCE,
    limit: int | None = option("--limit -n", "N", "Only the newest N."),
    everything: bool = flag("--all", "Also editors' swap and backup files."),
    as_json: bool = AS_JSON,
) -> None:
    """List versions, newest first.

    Example: slotfs log missions/default/memory.md
    """
    daemon = mounted()
    place = in_memory(daemon, path) if path else None
    start, run = start_of(since) if since else 0, run and find_run(daemon, run)
    versions = daemon.ask(protocol.ListVersions(place, run, limit, tidy=not (everything or run)))
    print_versions([version for version in reversed(versions) if version.time >= start], as_json=as_json)
    warn_of_unusable(daemon, place.slot if place else None)


def diff(
    path: str | None = _ANY_PATH,
    version: str | None = option("--version", "V", "The older side. By default the previous content."),
    to: str | None = option("--to", "V", "The newer side. By default the file."),
    run: str | None = _OF_RUN,
    since: str | None = SINCE,
    as_json: bool = AS_JSON,
) -> None:
    """Show the lines that this project's memory gained and lost this week, or how one file or run changed it.

    Example: slotfs diff --since 2d
    """
    if sum(map(bool, (run, since, version or to))) > 1:
        raise UsageError("Choose one: --run, --since, or --version and --to.")
    daemon = mounted()
    if path and is_projects_folder(daemon, path):
        os.chdir(path)
        path = None
    place = in_memory(daemon, path) if path else None
    if run:
        diffs = daemon.ask(protocol.DiffRun(find_run(daemon, run), place))
    elif not (version or to) and (since or not place or stat.S_ISDIR(mode_at(daemon, place))):
        print_work(daemon, place, since or "1w", as_json=as_json)
        warn_of_unusable(daemon, place.slot if place else None)
        return
    elif place:
        diffs = [daemon.ask(protocol.DiffFile(place, version_number(version), version_number(to)))]
    else:
        raise UsageError("--version and --to compare one file. Name its PATH.")
    if as_json:
        out_json([entry._asdict() for entry in diffs])
    else:
        out_lines("".join(entry.diff for entry in diffs))


def restore(
    path: str = argument("PATH", _PATH_HELP),
    version: str | None = _VERSION,
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Bring back an earlier version of a file or folder, deleted or not, as a new version.

    Without --version, a file gets its previous content, and a folder what was last deleted from it.

    Example: slotfs restore missions/default/memory.md --version 12
    """
    daemon, run = mounted(), f"restore-{os.urandom(3).hex()}"
    subject = in_memory(daemon, path), version_number(version)
    if final := daemon.ask(protocol.Restore(run, True, *subject)).final:
        err(f"Too large for history, so replacing is final: {', '.join(final)}")
        confirm("Replace?", yes=yes)
    print_outcome(daemon.ask(protocol.Restore(run, False, *subject)), as_json=as_json)


def undo(
    run: str = option("--run", "RUN", "The run, or an earlier undo or restore.", ...),
    dry_run: bool = flag("--dry-run", "Only show what would be taken back."),
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Show, then take back, all that one run did to memory. What others added since stays.

    Example: slotfs undo --run last
    """
    run = find_run(daemon := mounted(), run)
    undo_id, agreed = undo_prefix(run.rpartition("/")[2]) + os.urandom(3).hex(), None
    plan = daemon.ask(protocol.Undo(undo_id, True, run))
    if dry_run or not as_json:
        print_plan(plan, as_json=as_json)
    if dry_run:
        return
    if not yes:  # Others may write while the question stands, so the answer holds for these paths alone.
        agreed = [change.path for change in plan.changes]
        confirm(f"Make {count(len(agreed), 'change')}?", yes=not agreed)
    print_outcome(daemon.ask(protocol.Undo(undo_id, False, run, agreed)), as_json=as_json)


def redact(
    path: str | None = _ANY_PATH,
    text: str | None = option("--text", "-", "Replace the text on standard input, everywhere."),
    version: str | None = _VERSION,
    dry_run: bool = flag("--dry-run", "Only show what would be removed."),
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Remove a secret for good: a text wherever slotfs holds it, or the past of a file. Who and when stay.

    Before you name a PATH, take the secret out of the file itself.

    Example: slotfs redact --text - < token.txt
    """
    options = redaction.Options(dry_run, yes, as_json)
    if text is None and path is not None:
        redaction.redact_path(mounted(), path, version, options)
    elif text == "-" and path is None and version is None:
        given = redaction.read_secret()
        redaction.redact_text(mounted(), given, options)
    else:
        raise UsageError(
            "Give either a PATH, or `--text -` with the text on standard input:"
            " other users can read a command line, and your shell keeps it."
        )

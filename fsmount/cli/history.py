"""Commands for history."""

from typing import TYPE_CHECKING, Annotated

import typer

from fsmount.cli.options import AsJson, Config, Home, Yes
from fsmount.cli.output import confirm, say, say_json, say_lines, tell
from fsmount.host.places import find_places
from policy.errors import UsageError
from policy.text import count

if TYPE_CHECKING:
    from fsmount.client.history.archive import Archive

_PATH_HELP = "A real path, or one that starts with a slot's address."
Path = Annotated[str, typer.Argument(metavar="PATH", help=_PATH_HELP)]
AnyPath = Annotated[str | None, typer.Argument(metavar="[PATH]", help=_PATH_HELP)]
OfRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only what this run did.")]
VersionOption = Annotated[
    str | None, typer.Option("--version", metavar="V", help="A number that `log` shows.")
]


def _archive(home: str | None, config: str | None) -> "Archive":
    from fsmount.client.history.archive import Archive
    from fsmount.client.launch import ensure_mounted

    return Archive(ensure_mounted(find_places(home, config)).daemon)


def log(
    path: AnyPath = None,
    run: OfRun = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="Only the newest N.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also editors' swap and backup files.")] = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """List versions, newest first.

    Example: slotfs log missions/default/memory.md
    """
    from fsmount.cli.versions import say_versions
    from policy.versions import is_transient

    archive = _archive(home, config)
    place = archive.locate(path) if path else None
    versions = archive.versions(place, run, limit)
    if place and not versions:
        archive.refuse_unmounted(place.slot)
    named = place and place.path
    shown = [v for v in versions if everything or v.path == named or not is_transient(v.path)]
    say_versions(shown[::-1], as_json=as_json)


def diff(
    path: AnyPath = None,
    version: Annotated[
        str | None,
        typer.Option("--version", metavar="V", help="The older side. By default the previous content."),
    ] = None,
    to: Annotated[
        str | None, typer.Option("--to", metavar="V", help="The newer side. By default the file.")
    ] = None,
    run: OfRun = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show how a file has changed, or what a run changed.

    Example: slotfs diff missions/default/memory.md
    """
    from fsmount.client.history.diffs import diff_of_file, diffs_of_run

    if run and (version or to):
        raise UsageError("--run shows all of a run's changes. Drop --version and --to, or drop --run.")
    archive = _archive(home, config)
    place = archive.locate(path) if path else None
    if run:
        diffs = diffs_of_run(archive, run, place)
    elif place:
        diffs = [diff_of_file(archive, place, version, to)]
    else:
        raise UsageError("Name a PATH, or a run with --run.")
    if as_json:
        say_json([entry._asdict() for entry in diffs])
    else:
        say_lines("".join(entry.diff for entry in diffs))


def restore(
    path: Path,
    version: VersionOption = None,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Bring back an earlier version of a file or folder, deleted or not, as a new version.

    Without --version, a file gets its previous content, and a folder what was last deleted from it.

    Example: slotfs restore missions/default/memory.md --version 12
    """
    from fsmount.cli.versions import carry_out
    from fsmount.client.history.archive import version_number
    from fsmount.client.history.restore import plan_restore

    archive = _archive(home, config)
    plan = plan_restore(archive, archive.locate(path), version_number(version) if version else None)
    if final := [str(change.place) for change in plan.changes if change.old and not change.old.is_known]:
        tell(f"Too large for history, so replacing is final: {', '.join(final)}")
        confirm("Replace?", yes=yes)
    carry_out(archive, plan, "restore-", as_json=as_json)


def undo(
    run: Annotated[str, typer.Option("--run", metavar="RUN", help="The run, or an earlier undo or restore.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be taken back.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show, then take back, all that one run did to memory. What others added since stays.

    Example: slotfs undo --run k3f9x0a1b2c4
    """
    from fsmount.cli.versions import carry_out, say_plan
    from fsmount.client.history.undo import plan_undo
    from policy.undoing import undo_prefix

    archive = _archive(home, config)
    plan = plan_undo(archive, run)
    if dry_run or not as_json:
        say_plan(plan, as_json=as_json)
    if dry_run:
        return
    if plan.changes and not yes:
        confirm(f"Make {count(len(plan.changes), 'change')}?", yes=False)
        plan = plan_undo(archive, run)  # Others may have written while the question stood.
    carry_out(archive, plan, undo_prefix(run.rpartition("/")[2]), as_json=as_json)


def redact(
    path: Path,
    version: VersionOption = None,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Remove a version's content, or all of a file's past, from history for good. Who and when stay.

    Take the text out of the file itself first.

    Example: slotfs redact shared/notes/keys.md
    """
    from fsmount.cli.versions import say_versions
    from fsmount.client.history.redact import plan_redaction

    archive = _archive(home, config)
    redaction = plan_redaction(archive, archive.locate(path), version)
    if redaction.versions and not yes:
        say_versions(redaction.versions[::-1], as_json=False)
        confirm(f"Remove the content of {count(len(redaction.versions), 'version')} for good?", yes=False)
    gone = archive.redact(redaction.place, redaction.number, dry_run=False)
    if as_json:
        say_json({"redacted": [version.id for version in gone], "still_in": redaction.still_in})
        return
    say(f"Redacted {count(len(gone), 'version')}")
    for file in redaction.still_in:
        tell(
            f"Warning: {file} itself still has that content. If it should go, edit the file and redact again."
        )

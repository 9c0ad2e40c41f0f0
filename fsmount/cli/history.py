"""Commands for history."""

from typing import TYPE_CHECKING, Annotated

import typer

from fsmount import protocol
from fsmount.cli.options import AsJson, Config, Home, Yes
from fsmount.cli.output import confirm, err, out_json, out_lines
from fsmount.host.places import find_places
from policy.errors import UsageError
from policy.text import count

if TYPE_CHECKING:
    from fsmount.client.history.queries import HistoryClient

_PATH_HELP = "A real path, or one that starts with a slot's address."
Path = Annotated[str, typer.Argument(metavar="PATH", help=_PATH_HELP)]
AnyPath = Annotated[str | None, typer.Argument(metavar="[PATH]", help=_PATH_HELP)]
OfRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only what this run did.")]
VersionOption = Annotated[
    str | None, typer.Option("--version", metavar="V", help="A number that `log` shows.")
]


def _history(home: str | None, config: str | None) -> "HistoryClient":
    from fsmount.client.history.queries import HistoryClient
    from fsmount.client.launch import ensure_mounted

    return HistoryClient(ensure_mounted(find_places(home, config)).daemon)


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
    from fsmount.cli.versions import print_versions

    history = _history(home, config)
    place = history.locate(path) if path else None
    versions = history.daemon.ask(protocol.ListVersions(place, run, limit, tidy=not (everything or run)))
    if place and not versions:
        history.refuse_unmounted(place.slot)
    print_versions(versions[::-1], as_json=as_json)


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
    history = _history(home, config)
    place = history.locate(path) if path else None
    if run:
        diffs = diffs_of_run(history, run, place)
    elif place:
        diffs = [diff_of_file(history, place, version, to)]
    else:
        raise UsageError("Name a PATH, or a run with --run.")
    if as_json:
        out_json([entry._asdict() for entry in diffs])
    else:
        out_lines("".join(entry.diff for entry in diffs))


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
    from fsmount.cli.versions import print_outcome
    from fsmount.client.history.applying import carry_out
    from fsmount.client.history.queries import version_number
    from policy.history.restoring import plan_restore

    history = _history(home, config)
    place = history.locate(path)
    history.refuse_unmounted(place.slot)
    plan = plan_restore(place, history.versions(place), version_number(version) if version else None, history)
    if final := [str(change.place) for change in plan.changes if change.old and not change.old.is_known]:
        err(f"Too large for history, so replacing is final: {', '.join(final)}")
        confirm("Replace?", yes=yes)
    print_outcome(carry_out(history, plan, "restore-"), history.files.folder_of, as_json=as_json)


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
    from fsmount.cli.versions import print_outcome, print_plan
    from fsmount.client.history.applying import carry_out, plan_undo
    from policy.history.steps import undo_prefix

    history = _history(home, config)
    plan = plan_undo(history, run)
    if dry_run or not as_json:
        print_plan(plan, as_json=as_json)
    if dry_run:
        return
    if plan.changes and not yes:
        confirm(f"Make {count(len(plan.changes), 'change')}?", yes=False)
        plan = plan_undo(history, run, shown=plan)  # Others may have written while the question stood.
    outcome = carry_out(history, plan, undo_prefix(run.rpartition("/")[2]))
    print_outcome(outcome, history.files.folder_of, as_json=as_json)


def redact(
    path: AnyPath = None,
    text: Annotated[
        str | None,
        typer.Option("--text", metavar="-", help="Replace the text on standard input, everywhere."),
    ] = None,
    version: VersionOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Remove a secret for good: a text wherever slotfs holds it, or the past of a file. Who and when stay.

    Before you name a PATH, take the secret out of the file itself.

    Example: slotfs redact --text - < token.txt
    """
    from fsmount.cli import redaction

    options = redaction.Options(dry_run, yes, as_json)
    if text is None and path is not None:
        redaction.redact_path(_history(home, config), path, version, options)
    elif text == "-" and path is None and version is None:
        given = redaction.read_secret()
        redaction.redact_text(_history(home, config), given, options)
    else:
        raise UsageError(
            "Give either a PATH, or `--text -` with the text on standard input:"
            " other users can read a command line, and your shell keeps it."
        )

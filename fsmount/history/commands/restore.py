"""`slotfs restore`."""

from fsmount.cli.options import AS_JSON, NEEDLESS_YES, PATH_HELP, Command, argument
from fsmount.daemon.call import Call
from fsmount.history import reverting
from fsmount.history.commands._printing import VERSION, in_history, print_outcome
from policy.versions import version_number


@Command("History")
async def restore(
    call: Call,
    path: str = argument("PATH", PATH_HELP),
    version: str | None = VERSION,
    yes: bool = NEEDLESS_YES,
    as_json: bool = AS_JSON,
) -> None:
    """Bring back an earlier version of a file or folder, deleted or not, as a new version.

    Without --version, a file gets its previous content, and a folder what was last deleted from it.

    Example: slotfs restore memory.md --version 12
    """
    place, number = await in_history(call, path), version_number(version)
    done = await reverting.restore(call.core, call.as_operation("restore-"), place, number, dry_run=False)
    await call.render(print_outcome, call, done, as_json)

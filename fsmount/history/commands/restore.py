"""`slotfs restore`."""

from fsmount.cli.options import AS_JSON, PATH_HELP, YES, Command, argument
from fsmount.daemon.call import Call
from fsmount.daemon.paths import in_memory
from fsmount.history import reverting
from fsmount.history.commands._printing import VERSION, print_outcome
from policy.versions import version_number


@Command("History")
async def restore(
    call: Call,
    path: str = argument("PATH", PATH_HELP),
    version: str | None = VERSION,
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Bring back an earlier version of a file or folder, deleted or not, as a new version.

    Without --version, a file gets its previous content, and a folder what was last deleted from it.

    Example: slotfs restore missions/default/memory.md --version 12
    """
    subject = call.core, call.as_operation("restore-"), await in_memory(call, path), version_number(version)
    if not call.is_confirmed and (final := (await reverting.restore(*subject, dry_run=True)).final):
        call.err(f"Too large for history, so replacing is final: {', '.join(final)}")
        if not yes:
            call.confirm("Replace?")
    await call.render(print_outcome, call, await reverting.restore(*subject, dry_run=False), as_json)

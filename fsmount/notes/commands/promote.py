"""`slotfs promote`."""

from fsmount.cli.options import AS_JSON, Command, argument, flag
from fsmount.daemon.call import Call
from fsmount.daemon.paths import locate
from fsmount.notes.promote import copy_into
from policy.errors import SlotfsError, UsageError
from policy.text import printable


@Command("For agents", for_agents=True)
async def promote(
    call: Call,
    source: str = argument("SOURCE", "A file or folder in a slot."),
    destination: str = argument("DEST", "Its new name in a memory, or a folder there."),
    overwrite: bool = flag("--overwrite --force --yes -y", "Replace what is there."),
    as_json: bool = AS_JSON,
) -> None:
    """Copy a file or folder into a memory, whole or not at all.

    Example: slotfs promote /slots/scratchpad/report.md /slots/memory/
    """
    origin, target = await locate(call, source), await locate(call, destination)
    if not target.slot.is_memory:
        raise UsageError(f"{target} is in a scratchpad, which expires. Promote into a memory.")
    try:
        slot, root = (await call.readable(origin.slot)).slot, await call.readable(target.slot)
        with call.changing(root, "promote"), call.showing(lambda: f"Promoting {printable(str(origin))}"):
            copy = await copy_into(
                slot, origin.path, root, target.path, call.caller, call.receipt, overwrite=overwrite
            )
    except OSError as error:
        raise SlotfsError(f"Nothing was promoted. {str(error.strerror).rstrip('.')}.") from None
    warnings = list(map(str, await root.slot.warnings()))
    if as_json:
        call.out_json({"source": str(origin), "destination": str(copy), "warnings": warnings})
    else:
        call.out(f"Promoted {origin} to {copy}")
        call.warn(warnings)

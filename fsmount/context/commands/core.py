"""`slotfs core`."""

from fsmount.cli.options import AS_JSON, MISSION, Command
from fsmount.daemon.call import Call
from fsmount.notes.injected import limited_wait
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy import remote
from policy.callers import Caller
from policy.names import CORE_FILE
from policy.notes.encoding import REMEDY, first_bad_line, legible
from policy.text import decode
from policy.units import MIB

_LARGEST_CORE = 16 * MIB


@Command("For agents", for_agents=True)
async def core(call: Call, mission: str | None = MISSION, as_json: bool = AS_JSON) -> int:
    """Print the mission memory's core.md. Exits 3 if it is known to be absent, and 4 if that is unknown.

    Example: slotfs core --mission analyst
    """
    slot = (await call.slot(None, mission)).slot
    content, reason = await _read(slot, call.caller)
    state = "present" if content is not None else "unknown" if reason else "absent"
    text, caution = None if content is None else decode(legible(content)), slot.backend.health().warning
    if line := first_bad_line(content or b""):
        call.notify(f"core.md is not UTF-8 text on line {line}. {REMEDY}.")
    if as_json:
        call.out_json({"state": state, "text": text, "reason": reason, "caution": caution})
    elif content is None:
        call.notify(f"core.md cannot be had. {reason}" if reason else "There is no core.md.")
    elif call.terminal.terminals[1]:
        await call.render(call.out_lines, text or "")
    else:
        call.write(content.decode(errors="surrogateescape"))
    if caution and not reason and not as_json:
        call.notify(caution)
    return {"present": 0, "absent": 3, "unknown": 4}[state]


async def _read(slot: Slot, reader: Caller) -> tuple[bytes | None, str | None]:
    """Its content; or why it is not known whether there is one."""
    if not slot.traits.remote and (missing := await slot.missing()):
        return None, missing
    content, reason = None, remote.no_answer_yet().strerror
    try:
        with limited_wait(slot):
            async with slot.between_changes():
                real = await resolve(slot, CORE_FILE)
                st, data = await slot.backend.peek(real, 0, _LARGEST_CORE + 1)
                await slot.emit(Quoted(reader, real, st, is_first_read=False))
            is_whole = len(data) <= _LARGEST_CORE
            content, reason = (data, None) if is_whole else (None, "It is more than 16 MiB. Prune it.")
    except FileNotFoundError:
        reason = None
    except OSError as error:
        reason = f"{str(error.strerror).rstrip('.')}."
    return content, reason

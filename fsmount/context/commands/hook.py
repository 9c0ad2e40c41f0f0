"""`slotfs hook`: what the agent programs' hooks call. It never fails, and never takes long."""

import os
import select
import sys
import time

from fsmount.cli import client
from fsmount.cli.options import Command, argument

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SECONDS = 1.5
_LONGEST_TEXT, _KEPT_END = 128 * 1024, 2000


@Command("For agents", for_agents=True)
def hook(
    program: str = argument("PROGRAM", "The agent program that calls."),
    moment: str = argument("MOMENT", "start, prompt, turn, compact or end."),
) -> None:
    """Serve an agent program's hook, whose JSON is on standard input. `setup` installs these calls.

    Example: slotfs hook claude prompt
    """
    deadline, given = time.monotonic() + _SECONDS, b""
    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0] and (
        chunk := os.read(0, 1 << 20)
    ):
        given += chunk
    outlet, inlet = os.pipe()
    if not os.fork():  # A child asks, so that not even a hung mount holds up the agent.
        try:
            _detach()
            with open(inlet, "wb") as pipe:
                pipe.write(_ask(program, moment, given, deadline).encode(errors="replace") + b"\n")
        finally:
            os._exit(0)
    os.close(inlet)
    reply = b""
    if select.select([outlet], [], [], max(deadline + 0.1 - time.monotonic(), 0))[0]:
        with open(outlet, "rb") as replies:
            reply = replies.readline()
    if reply.startswith(b"{"):
        sys.stdout.buffer.write(reply)
    elif moment in ("start", "prompt"):
        late = "It did not answer in time. If this lasts, run `slotfs check`."
        _report(program, given, client.from_json(reply.decode()) if reply else late)


def _detach() -> None:
    """A program waits until its hook's output is closed. And a daemon that this starts is not the agent's."""
    import _signal  # type: ignore[import-not-found]

    os.setsid()
    _signal.alarm(60)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)


def _ask(program: str, moment: str, given: bytes, deadline: float) -> str:
    """As JSON: the object that the hook is to print, or a string that says why there is none."""
    try:
        fields = {
            key: text if len(text) < _LONGEST_TEXT else f"{text[:_KEPT_END]} {text[-_KEPT_END:]}"
            for key, text in client.from_json(given.decode(errors="replace").strip()).items()
            if isinstance(text, str)
        }
        request = {"program": program, "moment": moment, "given": fields, "deadline": deadline}
        request["has_context"] = os.environ.get("SLOTFS_AGENT") == "1"
        reply = _send(request, deadline if moment in ("start", "prompt") else 0)
        if mark := reply.get("count"):
            reply = _send(request | {"compactions": _count(mark, fields.get("transcript_path", ""))}, 0)
        return client.to_json(reply)
    except Exception as error:
        return client.to_json(str(error))


def _count(mark: str, transcript: str) -> int:
    if not os.path.isfile(transcript):
        return 0
    with open(transcript, "rb") as lines:
        return sum(mark.encode() in line for line in lines)


def _send(request: object, starts_until: float) -> "Any":
    """It starts no daemon later than that: the one that it has waited for may have been unmounted."""
    try:
        return client.ask("hook", request)
    except client.NoDaemon:
        if time.monotonic() > starts_until or client.slots_folder():
            raise
    from fsmount.cli.launch import mounted
    from fsmount.programs.known import CONVERSATION_VARIABLES

    for name in CONVERSATION_VARIABLES:
        os.environ.pop(name, None)
    mounted()
    return client.ask("hook", request)


def _report(program: str, given: bytes, cause: str) -> None:
    """Tell the user, once for each conversation. The mark for that is in RAM, since the disk may be full."""
    import json
    import zlib

    from fsmount.programs.hooks import Reply, conversation_in
    from fsmount.programs.known import PROGRAMS
    from policy.text import one_line

    try:
        mark = zlib.crc32(ascii(conversation_in(fields := json.loads(given)) or fields.get("cwd")).encode())
        os.close(os.open(f"/dev/shm/slotfs-{os.getuid()}-told-{mark:08x}", os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except (ValueError, AttributeError):
        cause = (
            "The hook's input is no JSON object. Check the program's version, and run `slotfs setup` again."
        )
    except OSError:
        pass
    notice = one_line(f"slotfs gave no memory. {cause}")
    known = PROGRAMS.get(program)
    print(json.dumps(known.hooks.output("start", Reply(notice=notice))) if known else notice)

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

_SECONDS, _MORE_SECONDS = 1.5, 3
_LATE = "It did not answer in time. If this lasts, run `slotfs check`."


@Command("For agents", for_agents=True)
def hook(
    program: str = argument("PROGRAM", "The agent program that calls."),
    moment: str = argument("MOMENT", "start, prompt, tool, result, failure, subagent, turn, compact or end."),
) -> None:
    """Serve an agent program's hook, whose JSON is on standard input. `setup` installs these calls.

    Example: slotfs hook claude prompt
    """
    deadline, given = time.monotonic() + _SECONDS, b""
    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0] and (
        chunk := os.read(0, 1 << 20)
    ):
        given += chunk
    request = {"program": program, "moment": moment, "deadline": deadline, **_parent(program)}
    reply = None
    if not client.slots_folder():
        request |= {"commands": _commands()} if moment in ("start", "prompt", "subagent") else {}
        reply = _ask(request, given, is_patient=False)
    if reply is None:
        reply = _ask_from_child(request, given)
    if isinstance(reply, dict):
        sys.stdout.buffer.write(client.to_json(reply).encode(errors="replace") + b"\n")
    elif moment in ("start", "prompt"):
        _report(program, given, reply)


def _commands() -> list[str]:
    paths = (f"{folder}/slotfs" for folder in os.environ.get("PATH", "").split(":") if folder[:1] == "/")
    return [os.path.realpath(sys.argv[0]), *(path for path in paths if os.access(path, os.X_OK))]


def _parent(program: str) -> dict[str, object]:
    """Found now, since a daemon that is slow may answer after this process and its shell have ended."""
    pid = os.getppid()
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as words, open(f"/proc/{pid}/stat", "rb") as status:
            if f" hook {program} ".encode() in (line := words.read()) and b" || " in line:
                return {"parent": int(status.read().rpartition(b")")[2].split()[1]), "is_installed": True}
    except OSError:  # It is another user's, or outside the sandbox.
        pass
    return {"parent": pid}


def _ask_from_child(request: "dict[str, Any]", given: bytes) -> "Any":
    """For all that may hang: starting a daemon, and the tree."""
    outlet, inlet = os.pipe()
    if not os.fork():
        try:
            _detach()
            with open(inlet, "w", encoding="utf-8", errors="replace") as pipe:
                pipe.write(client.to_json(_ask(request, given, is_patient=True)) + "\n")
        finally:
            os._exit(0)
    os.close(inlet)
    with open(outlet, encoding="utf-8") as replies:
        is_ready = select.select([outlet], [], [], _seconds_until(request["deadline"]))[0]
        return client.from_json(line) if is_ready and (line := replies.readline()) else _LATE


def _seconds_until(deadline: float) -> float:
    """A little more, for the reply to travel."""
    return max(deadline - time.monotonic(), 0) + 0.1


def _detach() -> None:
    """A program waits until its hook's output is closed. And a daemon that this starts is not the agent's."""
    import _signal  # type: ignore[import-not-found]

    os.setsid()
    _signal.alarm(60)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)


def _ask(request: "dict[str, Any]", given: bytes, *, is_patient: bool) -> "Any":
    """The object that the hook is to print, or a string that says why there is none.

    Unless it `is_patient`, it tries only the socket, and returns None if no daemon is there.
    """
    moment, deadline = request["moment"], request["deadline"]

    def send(request: "dict[str, Any]") -> "Any":
        if is_patient:
            return _send(request, deadline if moment in ("start", "prompt") else 0)
        return client.ask("hook", request, seconds=_seconds_until(request["deadline"]))

    try:
        fields = client.from_json(given.decode(errors="replace").strip())
        request = request | {"given": fields, "has_context": os.environ.get("SLOTFS_AGENT") == "1"}
        reply = send(request := request | {"can_wait": not is_patient})
        if mark := reply.get("count"):
            reply = send(request := request | {"compactions": _count(mark, fields.get("transcript_path"))})
        if reply.get("wait"):
            reply = send(request | {"deadline": time.monotonic() + _MORE_SECONDS, "can_wait": False})
    except TimeoutError:
        return _LATE
    except Exception as error:
        return None if isinstance(error, client.NoDaemon) and not is_patient else str(error)
    return reply


def _count(mark: str, transcript: object) -> int:
    if not (isinstance(transcript, str) and os.path.isfile(transcript)):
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

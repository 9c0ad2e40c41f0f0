"""What the agent programs' hooks call. It never fails, and never takes long.

A child does the work, so that not even a hung mount holds up the agent. Usually the program's input
and the daemon's reply pass through unparsed: importing `json` would take a third of the time.
"""

import os
import select
import sys
import time

from fsmount.cli.options import argument
from fsmount.host.control_socket import exchange, exchange_in_slot

_SECONDS = 1.5
_LONGEST_INPUT = 128 * 1024
_RESULT = b'{"result":'
# Gemini CLI has no hook for after a compaction. It records this answer to each summary.
_GEMINIS_COMPACTION = b'"Got it. Thanks for the additional context!"'


def hook(
    program: str = argument("PROGRAM", "The agent program that calls."),
    moment: str = argument("MOMENT", "start, prompt, turn, compact or end."),
) -> None:
    """Serve an agent program's hook, whose JSON is on standard input. `setup` installs these calls.

    Example: slotfs hook claude prompt
    """
    deadline, given = time.monotonic() + _SECONDS, b""
    outlet, inlet = os.pipe()
    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0] and (
        chunk := os.read(0, 1 << 20)
    ):
        given += chunk
    if not os.fork():
        try:
            _detach()
            with open(inlet, "wb") as pipe:
                pipe.write(_ask(program, moment, given, deadline))
        finally:
            os._exit(0)
    os.close(inlet)
    reply = b""
    if select.select([outlet], [], [], max(deadline + 0.1 - time.monotonic(), 0))[0]:
        with open(outlet, "rb") as replies:
            reply = replies.readline()
    if reply.startswith(_RESULT):
        sys.stdout.buffer.write(reply[len(_RESULT) : -2] + b"\n")
    elif moment in ("start", "prompt"):
        _report(program, given, reply)


def _detach() -> None:
    """A program waits until its hook's output is closed. And a daemon that this starts is not the agent's."""
    import _signal  # type: ignore[import-not-found]

    os.setsid()
    _signal.alarm(60)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)


def _ask(program: str, moment: str, given: bytes, deadline: float) -> bytes:
    """The daemon's reply, or one like it that says why there is none."""
    try:
        compactions = 0
        if len(given) > _LONGEST_INPUT or (program, moment) == ("gemini", "prompt"):
            given, compactions = _digested(given)
        has_context = b"true" if os.environ.get("SLOTFS_AGENT") == "1" else b"false"
        fields = (
            f'"program":"{program}","moment":"{moment}","deadline":{deadline},"compactions":{compactions}'
        )
        line = b'["hook",{%b,"has_context":%b,"given":%b}]' % (fields.encode(), has_context, given)
        return _send(line.replace(b"\n", b" ") + b"\n", deadline if moment in ("start", "prompt") else 0)
    except Exception as error:
        import json

        return json.dumps({"error": str(error)}).encode()


def _digested(given: bytes) -> tuple[bytes, int]:
    """The input without the middle of its long texts, and how many compactions its transcript shows."""
    import json

    fields = {
        key: v if len(v) < 8000 else f"{v[:2000]} {v[-2000:]}"
        for key, v in json.loads(given).items()
        if isinstance(v, str)
    }
    compactions = 0
    if fields.get("hook_event_name") == "BeforeAgent" and os.path.isfile(fields.get("transcript_path", "")):
        with open(fields["transcript_path"], "rb") as transcript:
            compactions = sum(_GEMINIS_COMPACTION in line for line in transcript)
    return json.dumps(fields).encode(), compactions


def _send(line: bytes, starts_until: float) -> bytes:
    """It starts no daemon later than that: the one that it has waited for may have been unmounted."""
    if slots := os.environ.get("SLOTFS_SLOTS"):
        # In a retro no slot can be written, and no hook is wanted.
        folders = (f"{slots}/{name}" for name in os.listdir(slots))
        writable = next((one for one in folders if os.access(f"{one}/.slot/rpc", os.W_OK)), None)
        return exchange_in_slot(writable, line) if writable else _RESULT + b"{}}\n"
    try:
        return exchange(line)
    except (FileNotFoundError, ConnectionError):
        if time.monotonic() > starts_until:
            raise
    from fsmount.client.launch import mounted
    from fsmount.programs.hooks import CONVERSATION_VARIABLES

    for name in CONVERSATION_VARIABLES:
        os.environ.pop(name, None)
    mounted()
    return exchange(line)


def _report(program: str, given: bytes, reply: bytes) -> None:
    """Tell the user, once for each conversation. The mark for that is in RAM, since the disk may be full."""
    import json
    import zlib

    from fsmount.programs.hooks import HOOKING, conversation_in, hook_output
    from policy.text import one_line

    cause = (
        json.loads(reply)["error"]
        if reply
        else "It did not answer in time. If this lasts, run `slotfs check`."
    )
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
    print(json.dumps(hook_output(program, "start", "", "", notice)) if program in HOOKING else notice)

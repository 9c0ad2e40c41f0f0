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
_COUNT = _RESULT + b'{"count":'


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
        given = _shortened(given) if len(given) > _LONGEST_INPUT else given
        has_context = "true" if os.environ.get("SLOTFS_AGENT") == "1" else "false"
        fields = (
            f'"program":"{program}","moment":"{moment}","deadline":{deadline},"has_context":{has_context}'
        )

        def send(compactions: bytes) -> bytes:
            line = b'["hook",{%b,"compactions":%b,"given":%b}]' % (fields.encode(), compactions, given)
            return _send(line.replace(b"\n", b" ") + b"\n", deadline if moment in ("start", "prompt") else 0)

        reply = send(b"null")
        return send(b"%d" % _compactions(given, reply)) if reply.startswith(_COUNT) else reply
    except Exception as error:
        import json

        return json.dumps({"error": str(error)}).encode()


def _shortened(given: bytes) -> bytes:
    """The input without the middle of its long texts."""
    import json

    fields = {
        key: v if len(v) < 8000 else f"{v[:2000]} {v[-2000:]}"
        for key, v in json.loads(given).items()
        if isinstance(v, str)
    }
    return json.dumps(fields).encode()


def _compactions(given: bytes, question: bytes) -> int:
    """How many lines of the transcript have the mark that the daemon asks for."""
    import json

    mark, path = json.loads(question)["result"]["count"].encode(), json.loads(given).get("transcript_path")
    if not (isinstance(path, str) and os.path.isfile(path)):
        return 0
    with open(path, "rb") as transcript:
        return sum(mark in line for line in transcript)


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
    from fsmount.programs.known import CONVERSATION_VARIABLES

    for name in CONVERSATION_VARIABLES:
        os.environ.pop(name, None)
    mounted()
    return exchange(line)


def _report(program: str, given: bytes, reply: bytes) -> None:
    """Tell the user, once for each conversation. The mark for that is in RAM, since the disk may be full."""
    import json
    import zlib

    from fsmount.programs.hooks import Reply, conversation_in
    from fsmount.programs.known import PROGRAMS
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
    known = PROGRAMS.get(program)
    print(json.dumps(known.hooks.output("start", Reply(notice=notice))) if known else notice)

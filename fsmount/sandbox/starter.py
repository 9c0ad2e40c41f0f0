"""The first program in a sandbox: it unblocks signals, and becomes the command.

bubblewrap starts with them blocked, and neither a shell nor every `env` can undo that. This runs as a script
at each start, so it imports next to nothing. It is given the signals' numbers as one word, then the command.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would double its time.
import errno
import os
import sys


def _become(command: list[str]) -> None:
    # Not os.environ, to which Python may have added a locale.
    with open("/proc/self/environ", "rb") as original:
        environment = dict(
            pair.split(b"=", 1) for pair in original.read().split(b"\0") if pair.find(b"=") > 0
        )
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)  # A script without `#!`.


def _main(numbers: str, *command: str) -> None:
    blocked = [int(number) for number in numbers.split()]
    for number in (*blocked, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores those two, and catches SIGINT.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
    try:
        _become(list(command))
    except OSError as error:
        name = command[0] if command[0].isprintable() else ascii(command[0])
        print(f"slotfs: Cannot run {name}: {error.strerror}.", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""The `slotfs` command: its start, and the one place where an error becomes a message."""

import errno
import gc
import os
import sys

from fsmount.cli import commands, options
from policy.errors import SlotfsError


def _run(words: list[str]) -> int:
    name = words[0] if words else ""
    if (
        name in commands.COMMANDS
        and (values := options.parse(command := commands.load(name), words[1:])) is not None
    ):
        commands.set_places(values)
        status = command(**values) or 0
        sys.stdout.flush()
        return status
    from fsmount.cli.app import build_app

    return int(build_app(name)(prog_name="slotfs"))


def _complain(*lines: str) -> None:
    from fsmount.cli.output import err

    for line in lines:
        err(line)


def main() -> None:
    gc.set_threshold(100_000)  # Collections find nothing while it imports.
    status = 1
    try:
        status = _run(sys.argv[1:])
    except SlotfsError as error:
        _complain(f"slotfs: {error}", *error.listing)
        status = error.exit_code
    except ModuleNotFoundError as error:
        if error.name not in sys.stdlib_module_names:
            raise
        remedy = "Install slotfs with another, such as your distribution's or conda-forge's"
        _complain(f"slotfs: This Python was built without {error.name}. {remedy}.")
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # The reader has all that it wants, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except OSError as error:
        remedy = "Run `slotfs mount`" if error.errno == errno.ENOTCONN else "Mend that and try again"
        _complain(
            f"slotfs: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}. {remedy}."
        )
    finally:
        gc.freeze()  # Spares the collection at exit, which is a fifth of a short command.
    sys.exit(status)

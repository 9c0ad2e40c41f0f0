"""The `slotfs` command: its start, and the one place where an error becomes a message."""

import atexit
import errno
import gc
import sys


def main() -> None:
    atexit.register(gc.freeze)  # Spares the collection at exit, which is a fifth of a short command.
    gc.set_threshold(100_000)  # And those while it imports, which find nothing.
    from fsmount.cli.app import build_app
    from fsmount.cli.output import err
    from policy.errors import SlotfsError

    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="slotfs")
    except SlotfsError as error:
        for line in (f"slotfs: {error}", *error.listing):
            err(line)
        sys.exit(error.exit_code)
    except ModuleNotFoundError as error:
        if error.name not in sys.stdlib_module_names:
            raise
        remedy = "Install slotfs with another, such as your distribution's or conda-forge's"
        err(f"slotfs: This Python was built without {error.name}. {remedy}.")
        sys.exit(1)
    except OSError as error:
        remedy = "Run `slotfs mount`" if error.errno == errno.ENOTCONN else "Mend that and try again"
        err(f"slotfs: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}. {remedy}.")
        sys.exit(1)

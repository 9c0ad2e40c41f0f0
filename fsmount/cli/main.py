"""The `slotfs` command. It forwards its arguments, and prints what comes back."""

import errno
import gc
import os
import sys
import time

from fsmount import features
from fsmount.cli import client
from policy.errors import SlotfsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOK = "fsmount.context.commands.hook"


def _run(words: list[str]) -> int:
    if len(words) == 3 and words[0] == "hook" and "-" not in words[1][:1] + words[2][:1]:
        # It has to answer without a daemon too, and in time.
        features.load_command(_HOOK).function(*words[1:])
        return 0
    try:
        if words and (status := forward(words, is_checked=False)) is not None:
            return status
    except (client.NoDaemon, client.OtherRelease):
        pass  # Help needs no daemon, and neither does every command.
    from fsmount.cli.parser import parse_here

    return parse_here(words, _run_parsed)


def _run_parsed(name: str, words: list[str], values: "dict[str, Any]") -> int:
    """For a command line that has been parsed here, since no daemon would."""
    from fsmount.cli import launch

    command = features.load_command(features.command_modules()[name])
    if not launch.has_daemon_for(command):
        return run_here(name, values)
    if (status := forward(words, is_checked=True)) is None:
        raise SlotfsError(
            "The daemon does not understand this. Has slotfs been upgraded? Run `slotfs restart`."
        )
    return status


def run_here(name: str, values: "dict[str, Any]") -> int:
    command = features.load_command(features.command_modules()[name])
    assert command.in_client
    return command.in_client(**values) or 0


def _guessed_home(words: list[str]) -> str | None:
    """The client cannot parse, so the daemon that this leads to confirms the guess."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.partition("=")[0] == "--home":
            return word.partition("=")[2] or following
    return None


def forward(words: list[str], *, is_checked: bool) -> int | None:
    """Have the daemon carry out a command line. None if it has to be parsed here, as for help or an error."""
    home = None if is_checked else _guessed_home(words)
    terminal: dict[str, Any] = {
        "terminals": [os.isatty(fd) for fd in range(3)],
        "zone": [os.environ.get("TZ"), time.localtime().tm_gmtoff],
        "answers": {},
    }
    request = {
        "words": [client.as_text(os.fsencode(word)) for word in words],
        "places": None if is_checked else [home, os.environ.get("SLOTFS_CONFIG")],
        "terminal": terminal,
    }
    store, questions = home and os.path.expanduser(home), None
    try:
        while True:
            reply = client.ask("commandline", request, home=store)
            if questions:
                questions.close()
            for fd, text in reply["output"]:
                stream = (sys.stdout if fd == 1 else sys.stderr).buffer
                stream.write(text.encode(errors="surrogateescape"))
                stream.flush()
            if not reply["question"]:
                break
            if questions is None:
                from fsmount.cli.questions import Questions

                questions = Questions(terminal, store)
            questions.answer(*reply["question"])
    except client.NoDaemon as error:
        if questions:  # Standard input may be used up, so the command cannot start over.
            raise SlotfsError(str(error)) from None
        raise
    finally:
        if questions:
            questions.close()
    if reply["values"] is None:
        status: int | None = reply["status"]
        return status
    os.environ.update(reply["variables"])
    return run_here(reply["name"], reply["values"])


def _complain(*lines: str) -> None:
    from fsmount.cli.output import err

    for line in lines:
        err(line)


def main() -> None:
    gc.set_threshold(100_000)  # Collections find nothing while it imports.
    status = 1
    try:
        outcome = _run(sys.argv[1:])
        sys.stdout.flush()
        status = outcome
        if not {"atexit", "threading"} & sys.modules.keys():  # Nothing is left to do, so spare the teardown.
            os._exit(status)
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

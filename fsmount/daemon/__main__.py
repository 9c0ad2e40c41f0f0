"""The detached daemon, as `fsmount.cli.launch` starts it. Its standard output carries one report."""

import gc
import json
import logging
import os
import socket
import sys
from typing import Any

from fsmount.host.places import Places
from policy.errors import SlotfsError


def _report(**fields: object) -> None:
    os.write(1, json.dumps(fields).encode())
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    os.close(nowhere)


def _take_over(places: list[Any], *options: Any) -> None:
    """The last line on standard error says why it could not."""
    from fsmount.daemon.lifecycle import take_over

    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        take_over(channel, Places(*places), *options)
    except (SlotfsError, OSError) as error:
        logging.info("cannot take over: %s", error)
        sys.exit(" ".join(str(error).split()))
    except Exception:
        logging.exception("the daemon failed")
        raise


def main() -> None:
    gc.disable()  # Until the tree is mounted: imports and the parser's tables hold little garbage.
    from fsmount.daemon.lifecycle import run_daemon

    if sys.argv[1] == "--take-over":
        _take_over(*json.loads(sys.argv[2]))
        return
    places, allow_other, by_owner = json.loads(sys.argv[1])
    if os.fork():  # So that whoever started it has no child to wait for, or to take for part of a run.
        os._exit(0)
    try:
        run_daemon(
            Places(*places),
            lambda _, starter: _report(starter=starter),
            allow_other=allow_other,
            by_owner=by_owner,
            is_detached=True,
        )
    except SlotfsError as error:
        _report(error=str(error), exit_code=error.exit_code)
    except OSError as error:
        _report(error=f"Cannot start the daemon: {error}. Mend that and mount again.", exit_code=1)
    except Exception:
        logging.exception("the daemon failed")


main()

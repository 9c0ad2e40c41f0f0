"""Which run a conversation had, so that it finds its scratchpad again when it is resumed.

The program's start hook appends its input, which names the conversation, to a file for the run. These files
lie beside the mission's caches, and are swept with them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from fsmount import protocol
from fsmount.client.connection import Daemon

_NAMING_ID = re.compile(r"\S*([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})\S*", re.I)
_LONGEST_RECORD = 1 << 20


def run_to_resume(
    daemon: Daemon, mission: str, records: Path, arguments: Sequence[str], notify: Callable[[str], None]
) -> str | None:
    """The earliest run that had the conversation whose id is among the `arguments`, and has not expired.

    Without an id the program chooses, once the run has started. The latest in this folder is then the guess.
    """
    named = next((found[1].lower() for word in arguments if (found := _NAMING_ID.fullmatch(word))), None)
    runs = {records / run.id: run for run in daemon.ask(protocol.ListRuns(None)) if run.mission == mission}
    if named:
        had_it = [run for record, run in reversed(runs.items()) if named in _start_of(record)]
        if run := next((run for run in had_it if run.state != "expired"), None):
            notify(f"Resuming run {run.id}, which had this conversation.")
            return run.id
    elif here := [record for record, run in runs.items() if run.folder == os.getcwd() and _start_of(record)]:
        run = runs[max(here, key=os.path.getmtime)]
        if run.state == "idle":
            notify(f"Resuming run {run.id}, the latest here. For an earlier conversation, give its id.")
            return run.id
    notify("The conversation gets a new scratchpad: its run is expired, busy or unknown. --id names one.")
    return None


def _start_of(record: Path) -> str:
    """Empty if there is none."""
    with contextlib.suppress(FileNotFoundError), record.open(errors="replace") as file:
        return file.read(_LONGEST_RECORD)
    return ""

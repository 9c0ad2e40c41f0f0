"""Asking what runs have done."""

from fsmount.client.connection import Daemon
from fsmount.client.quick import working_folder
from fsmount.client.runs import StartedRun
from fsmount.protocol.owner import FindRun, ListWork
from policy.addresses import SlotPath
from policy.notes.scope import counts_as_note
from policy.text import count

_MOST_SHOWN, _LONGEST_SHOWN = 5, 200


def find_run(daemon: Daemon, given: str) -> str:
    return daemon.ask(FindRun(given, working_folder()))


def remembered_by(daemon: Daemon, run: StartedRun) -> list[str]:
    """For its last words."""
    asked = ListWork(list(map(SlotPath, run.slots.values())), 0, f"{run.mission}/{run.id}", mask=True)
    changes = [change for work in daemon.ask(asked) for change in work.changes]
    lines = (line for change in changes if counts_as_note(change.path) for line in change.gained)
    gained = [f"Remembered: {line.removeprefix('- ')[:_LONGEST_SHOWN]}" for line in lines]
    totals = f"gained {count(len(gained), 'line')} and lost {sum(len(c.lost) for c in changes)}"
    return [*gained[-_MOST_SHOWN:], f"Memory {totals}: slotfs diff --run {run.id}"] if changes else []

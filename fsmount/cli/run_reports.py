"""`slotfs runs`."""

from typing import Any

from fsmount.cli.output import say, say_table
from fsmount.client.connection import Daemon
from fsmount.client.history.archive import Archive
from fsmount.client.history.diffs import steps_of_run
from policy.callers import Run
from policy.proposals import submission_from

Json = dict[str, Any]


def describe_run(daemon: Daemon, name: str) -> Json:
    (row,) = daemon.ask("runs", name=name)
    run = Run(row["mission"], row["id"])
    changes = [
        {"path": step.after.address, "action": step.effect}
        for step in steps_of_run(Archive(daemon), str(run))
    ]
    proposals = [
        submission.to_json() | {"message": str(submission)}
        for submission in map(submission_from, daemon.ask("proposals"))
        if submission.author.as_run == run
    ]
    return {**row, "changes": changes, "proposals": proposals}


def say_runs(runs: list[Json]) -> None:
    if not runs:
        say("No runs")
        return
    say_table(
        ("RUN", "MISSION", "PROGRAM", "STARTED", "ENDED", "EXIT", "FOLDER"),
        [(run["id"], run["mission"], *(cell for _, cell in _facts(run))) for run in runs],
    )


def _facts(run: Json) -> list[tuple[str, object]]:
    facts = {
        "Program": run["program"],
        "Started": run["started"],
        "Ended": run["state"] if run["state"] in ("running", "bound") else run["ended"],
        "Exit": run["exit_status"],
        "Folder": run["folder"],
    }
    return [(label, "-" if value is None else value) for label, value in facts.items()]


def say_run(run: Json) -> None:
    say(f"Run {run['id']} of mission {run['mission']}")
    for label, value in _facts(run):
        say(f"{label + ':':9}{value}")
    say()
    for change in run["changes"]:
        say(f"{change['action'].capitalize()} {change['path']}")
    for proposal in run["proposals"]:
        say(f"Proposed {proposal['message']} ({proposal['state']})")
    if run["changes"]:
        say(f"To see the changes: slotfs diff --run {run['id']}")
    else:
        say("It changed no memory.")

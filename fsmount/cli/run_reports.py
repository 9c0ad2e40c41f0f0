"""`slotfs runs`."""

from fsmount import protocol
from fsmount.cli.output import out, out_json, out_table
from fsmount.client.connection import Daemon
from fsmount.client.learning import Review
from fsmount.protocol import RunSummary
from policy.callers import Run


def print_runs(runs: list[RunSummary]) -> None:
    if not runs:
        out("No runs")
        return
    out_table(
        ("RUN", "MISSION", "PROGRAM", "STARTED", "ENDED", "EXIT", "FOLDER"),
        [(run.id, run.mission, *_facts(run).values()) for run in runs],
    )


def _facts(run: RunSummary) -> dict[str, object]:
    facts = {
        "Program": run.program,
        "Started": run.started,
        "Ended": run.state if run.state in ("running", "bound") else run.ended,
        "Exit": run.exit_status,
        "Folder": run.folder,
    }
    return {label: "-" if value is None else value for label, value in facts.items()}


def print_run(daemon: Daemon, name: str, *, as_json: bool) -> None:
    (summary,) = daemon.ask(protocol.ListRuns(name))
    run = Run(summary.mission, summary.id)
    changes = daemon.ask(protocol.ListChanges(str(run)))
    review = Review(daemon)
    proposals = [one for one in review.submissions() if one.author.as_run == run]
    if as_json:
        listed = [{"path": path, "action": action} for path, action in changes]
        out_json(
            protocol.to_json(summary) | {"changes": listed, "proposals": list(map(review.to_json, proposals))}
        )
        return
    out(f"Run {run.id} of mission {run.mission}")
    for label, value in _facts(summary).items():
        out(f"{label + ':':9}{value}")
    out()
    for path, action in changes:
        out(f"{action.capitalize()} {path}")
    for proposal in proposals:
        out(f"Proposed {proposal} ({proposal.verdict})")
    out(f"To see the changes: slotfs diff --run {run.id}" if changes else "It changed no memory.")

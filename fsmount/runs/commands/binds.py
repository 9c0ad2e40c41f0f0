"""`slotfs binds`: what a runner with a sandbox of its own has to bind where."""

import csv
import io
import json
import os
import shlex

from fsmount.cli.options import MISSION, READ_ONLY, RUN_ID, Command, flag, option
from fsmount.daemon.call import Call
from fsmount.runs.requests import StartRun
from fsmount.runs.starting import mission_to_run, start_run
from fsmount.sandbox.bubblewrap import bind_arguments
from fsmount.sandbox.started_run import Bind, StartedRun
from policy.names import SANDBOX_SLOTS


@Command("Runs")
async def binds(
    call: Call,
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    form: str = option("--format", "json|bwrap|docker", "JSON, or quoted shell words.", "json"),
    is_read_only: bool = READ_ONLY,
    as_json: bool = flag("--json"),
) -> None:
    """Start or resume a run, and print what a sandbox of your own has to bind where.

    Example: slotfs binds --format bwrap
    """
    call.core.require_tree()
    mission = await mission_to_run(call, mission, run_id)
    started = await start_run(call, StartRun(mission, run_id, None, is_read_only=is_read_only))
    started.binds_read_only = is_read_only
    render = {"json": _as_json, "bwrap": _for_bwrap, "docker": _for_docker}
    call.write(render["json" if as_json else form](started) + "\n")
    for notice in _notices(started, form, allow_other=call.core.about.allow_other):
        call.notify(notice)


def _as_json(run: StartedRun) -> str:
    binds = [bind._asdict() | {"target": f"{SANDBOX_SLOTS}/{bind.name}"} for bind in run.binds()]
    fields = {"run": run.id, "mission": run.mission, "expires": run.expires, "binds": binds}
    return json.dumps(
        fields | {"env": run.variables(SANDBOX_SLOTS), "uid": os.getuid(), "gid": os.getgid()}, indent=2
    )


def _for_bwrap(run: StartedRun) -> str:
    variables = [word for pair in run.variables(SANDBOX_SLOTS).items() for word in ("--setenv", *pair)]
    return shlex.join(bind_arguments(run.binds()) + variables)


def _for_docker(run: StartedRun) -> str:
    words = ["--user", f"{os.getuid()}:{os.getgid()}"]
    for bind in run.binds():
        words += ["--mount", _docker_mount(bind)]
    for name, value in run.variables(SANDBOX_SLOTS).items():
        words += ["--env", f"{name}={value}"]
    return shlex.join(words)


def _docker_mount(bind: Bind) -> str:
    """The value of Docker's `--mount`: one CSV record, which, unlike `--volume`, can hold any path."""
    fields = ["type=bind", f"source={bind.source}", f"target={SANDBOX_SLOTS}/{bind.name}"]
    record = io.StringIO()
    csv.writer(record).writerow([*fields, *(["readonly"] if bind.read_only else [])])
    return record.getvalue().removesuffix("\r\n")


def _notices(run: StartedRun, form: str, *, allow_other: bool) -> list[str]:
    notes = []
    if form == "docker" and not allow_other:
        notes.append(
            "Docker needs a mount made with --allow-other, and this one is not."
            " Run `slotfs unmount`, then `slotfs mount --allow-other`."
        )
    if not run.has_scratchpad:
        notes.append(
            f"Mission {run.mission} has no scratchpad to identify the run by, so its changes will carry"
            " no run id and are not guarded against lost updates. Add `scratchpad = true` to the mission."
        )
    return notes

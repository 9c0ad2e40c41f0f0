"""`slotfs status`, for people."""

from typing import Any

from fsmount.cli.output import say, say_table
from fsmount.host.mounts import other_store_at, trees_of
from fsmount.host.places import Places
from policy.text import count
from policy.units import show_size

Json = dict[str, Any]

_NOTES_OF_A_SLOT = 5
_ENDED_RUNS = 5


def status_when_stopped(places: Places) -> Json:
    dead = [mount.point for mount in trees_of(places.home)]
    other = other_store_at(places.mountpoint_or_default, places.home)
    return {
        "mounted": False,
        "mountpoint": dead[0] if dead else places.mountpoint_or_default,
        "pid": None,
        "home": places.home,
        "config": places.config_or_default,
        "problems": [f"The daemon has died and left {point} dead. Run `slotfs mount`." for point in dead]
        + ([other] if other else []),
        "slots": [],
        "runs": [],
        "warnings": [],
        "proposals": [],
    }


def say_status(status: Json) -> None:
    if status["mounted"]:
        say(f"Mounted at {status['mountpoint']} by process {status['pid']}")
    else:
        say("Not mounted. `slotfs mount` starts it.")
    say(f"Store:  {status['home']}")
    say(f"Config: {status['config']}")
    _say_slots(status["slots"])
    _say_runs(status["runs"])
    if remarks := _remarks(status):
        say()
        for remark in remarks:
            say(remark)


def _say_slots(slots: list[Json]) -> None:
    rows = []
    for slot in slots:
        traits = [slot["backend"]] if slot["backend"] != "directory" else []
        access = ", ".join(traits + (["read-only for agents"] if slot["read_only"] else []))
        rows.append((slot["address"], show_size(slot["size"]), count(slot["files"], "file"), access))
        for note in slot["notes"][:_NOTES_OF_A_SLOT]:
            share = f"{note['size'] / slot['warn_at']:.0%} of {show_size(slot['warn_at'])}"
            over = "over the limit" if note["size"] > slot["warn_at"] else ""
            rows.append((f"  {note['path']}", show_size(note["size"]), share, over))
        if len(slot["notes"]) > _NOTES_OF_A_SLOT:
            rows.append((f"  and {count(len(slot['notes']) - _NOTES_OF_A_SLOT, 'smaller note')}", "", "", ""))
    if rows:
        say()
        say_table(("MEMORY", "SIZE", "", ""), rows)


def _say_runs(runs: list[Json]) -> None:
    if not runs:
        return
    newest = sorted(runs, key=lambda run: (run["started"] or "", run["ended"] or ""), reverse=True)
    live = [run for run in newest if run["state"] in ("running", "bound")]
    shown = live + [run for run in newest if run["state"] not in ("running", "bound")][:_ENDED_RUNS]
    say()
    say_table(
        ("RUN", "MISSION", "STATE", "SIZE", "EXPIRES"),
        [
            (run["id"], run["mission"], run["state"], show_size(run["size"]), run["expires"] or "never")
            for run in shown
        ],
    )
    if len(runs) > len(shown):
        say(f"and {count(len(runs) - len(shown), 'older run')}, which `slotfs runs` lists")


def _remarks(status: Json) -> list[str]:
    remarks = [f"Problem: {problem}" for problem in status["problems"]]
    if status.get("config_error"):
        remarks.append(f"Problem: the last good config is serving. {status['config_error']}")
    remarks += [f"Warning: {warning['message']}" for warning in status["warnings"]]
    remarks += [f"In the inbox: {proposal['message']}" for proposal in status["proposals"]]
    remarks += [
        f"Waiting: {file} appeared during a run. Read it; `slotfs mount` then admits it."
        for file in status.get("config_waiting", ())
    ]
    remarks += [
        f"Too large for history, so deleting it is final: {slot['address']}/{path}"
        for slot in status["slots"]
        for path in slot["too_large_for_history"]
    ]
    return remarks + [
        f"Kept in the store, but not mounted: {address}" for address in status.get("unmounted", ())
    ]

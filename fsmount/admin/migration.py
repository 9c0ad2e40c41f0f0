"""From a store of format 1, which releases 0.1 to 0.3 wrote, to format 2.

Their state was in many small files. Those go only once the database is on the disk and the format says so,
so a migration that is cut short starts over. A file that cannot be read stops it; a damaged one is left out.
"""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backends.store import FORMAT, Store
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.learning.usage import USAGE_SINCE
from fsmount.projects.declaring import retired_texts
from fsmount.projects.occupants import Occupants, folder_digest
from fsmount.runs.records import RunRecord, RunRecords
from policy.callers import Run
from policy.config.settings import read_project
from policy.config.syntax import parse
from policy.config.values import Evaluator
from policy.errors import ConfigError
from policy.project_identity import Identity, Occupant
from policy.runs.expiry import parse_record

_OLD_FOLDERS = ("runs", "invocations", "live", "projects", "tidied", "conversations/spans")
_DAMAGED = (ValueError, TypeError, AttributeError)


def migrate(store: Store, config: ConfigWatch) -> None:
    if store.format == FORMAT:
        return
    with store.db.transaction():
        store.db.query("DELETE FROM projects")
        _runs(store)
        _usage(store)
    _projects(store, config)
    store.close()
    store.save("format", f"{FORMAT}\n", durable=True)
    store.format = FORMAT
    for name in _OLD_FOLDERS:
        shutil.rmtree(store.state / name, ignore_errors=True)
    (store.state / "usage.json").unlink(missing_ok=True)


def _json(file: Path) -> Any:
    """None if it is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _runs(store: Store) -> None:
    """Release 0.2 kept a run's latest program in a file of its own."""
    records = RunRecords(store)
    for file in store.state.glob("runs/*/*.json"):
        if lifetime := parse_record(file.read_bytes()):
            run = Run(file.parent.name, file.stem)
            fields = _json(file)
            with contextlib.suppress(*_DAMAGED):
                fields = fields | _json(store.state / f"invocations/{run}.json")
            known = {name: fields[name] for name in RunRecord._fields if name in fields}
            # One that was live at the upgrade has no end.
            last_live = time.time() if fields.get("holders") else known.get("ended") or lifetime.started
            records.update(run, **known | {"lifetime": lifetime, "last_live": last_live, "told": None})


def _usage(store: Store) -> None:
    store.db.set_fact(USAGE_SINCE, time.time() if (store.state / "runs").exists() else 0)
    with contextlib.suppress(*_DAMAGED):
        since, days = _json(store.state / "usage.json")
        for note, day in days.items():
            store.db.query("REPLACE INTO usage VALUES (?, ?)", note, int(day))
        store.db.set_fact(USAGE_SINCE, float(since))
    for file in store.state.glob("tidied/*/*/*"):
        with contextlib.suppress(ValueError):
            store.db.set_fact(str(file.relative_to(store.state)), float(file.read_bytes()))


def _projects(store: Store, config: ConfigWatch) -> None:
    """Those files were named for a digest of the folder."""
    occupants, top = Occupants(store), store.state / "projects"
    missions = {folder: project.mission for folder, project in config.current.projects.items()}
    by_digest = {}
    for folder, mission in [*_retired(config), *missions.items()]:
        identity, by_digest[folder_digest(folder)] = Identity(), mission
        with contextlib.suppress(*_DAMAGED):
            identity = Identity(*_json(top / f"{folder_digest(folder)}.json"))
        occupants.record(Occupant(folder, mission, identity))
    for file in sorted(top.glob("*.json.moved"), key=lambda file: -file.stat().st_mtime):
        with contextlib.suppress(*_DAMAGED, KeyError):
            old, mission = file.name.partition(".")[0], by_digest[folder_digest(_json(file))]
            by_digest.setdefault(old, mission)
            occupants.record(Occupant(old, mission, Identity(), until=file.stat().st_mtime))


def _retired(config: ConfigWatch) -> Iterator[tuple[str, str]]:
    for file, text in retired_texts(config.files.root):
        with contextlib.suppress(ConfigError):
            for block in parse(file, text).blocks():
                if block.type == "project" and block.labels:
                    folders, _ = read_project(block, Evaluator({}, lambda file, name: ""))
                    yield from ((folder, block.labels[0]) for folder in folders)

"""Moving all that the store keeps under a mission's name. Each step can be repeated after a crash."""

import contextlib
import os
from pathlib import Path

from msgspec import msgpack

from backends.store import MEMORY_FOLDERS, Store
from fsmount.conversations.archive import PAGES_FOLDER, locked_archive
from fsmount.history.database import Database
from fsmount.runs.caches import CACHES_FOLDER
from policy.addresses import CONVERSATIONS, MISSIONS, SCRATCHPADS
from policy.names import MEMORY_FILE, SKILLS_FOLDER, STATE_FOLDER
from policy.notes.templates import MEMORY_TEMPLATE

_TEMPLATE = MEMORY_TEMPLATE.encode()


def has_notes(store: Store, mission: str) -> bool:
    """Whether its memory has more than it started with."""
    top = Path(store.home, MEMORY_FOLDERS[MISSIONS], mission)
    others = (path for path in top.rglob("*") if path != top / SKILLS_FOLDER or not path.is_dir())
    return any(path != top / MEMORY_FILE or path.read_bytes() != _TEMPLATE for path in others)


def rename_in_history(old: str, new: str, db: Database) -> None:
    names = {"old": old, "new": new, "from": f"{MISSIONS}/{old}", "to": f"{MISSIONS}/{new}"}
    db.execute(
        """DELETE FROM versions WHERE slot = :to AND action = 'found' AND size IN (0, :size)
        AND EXISTS (SELECT 1 FROM versions WHERE slot = :from)""",
        names | {"size": len(_TEMPLATE)},
    )
    for table in ("versions", "readers"):
        for area in (MISSIONS, CONVERSATIONS):
            db.execute(
                f"UPDATE OR IGNORE {table} SET slot = ? WHERE slot = ?", (f"{area}/{new}", f"{area}/{old}")
            )
        db.execute(f"UPDATE OR IGNORE {table} SET mission = :new WHERE mission = :old", names)


def rename_memory(store: Store, old: str, new: str) -> None:
    """The new name's memory has no notes."""
    memories = Path(store.home, MEMORY_FOLDERS[MISSIONS])
    if (memories / old).is_dir():
        with contextlib.suppress(FileNotFoundError):
            (memories / new / MEMORY_FILE).unlink()
        with contextlib.suppress(FileNotFoundError):
            (memories / new / SKILLS_FOLDER).rmdir()
        (memories / old).rename(memories / new)
    with contextlib.suppress(FileNotFoundError):
        retracted = store.state / "retracted" / MISSIONS
        (retracted / f"{old}.json").rename(retracted / f"{new}.json")


def rename_runs(store: Store, old: str, new: str) -> None:
    """With their scratchpads, caches and conversations. What the new name has already stays."""
    with store.db.transaction():
        for table in ("runs", "projects"):
            store.db.query(f"UPDATE OR IGNORE {table} SET mission = ? WHERE mission = ?", new, old)
    with locked_archive(store) as archive:
        first = archive.first_name(old)
        archive.db.execute("replace into first_names values (?, ?)", (new, first))
        for path, saved in archive.db.execute("select path, progress from transcripts").fetchall():
            if ((progress := msgpack.decode(saved))["run"] or [None])[0] == old:
                progress["run"][0] = new
                archive.db.execute(
                    "update transcripts set progress = ? where path = ?", (msgpack.encode(progress), path)
                )
        archive.commit()
        for top in (PAGES_FOLDER, SCRATCHPADS, CACHES_FOLDER, f"{STATE_FOLDER}/homes"):
            for entry in list(Path(store.home, top, old).glob("*")):
                target = Path(store.home, top, new, entry.name)
                target.parent.mkdir(0o700, exist_ok=True)
                if not os.path.lexists(target):
                    entry.rename(target)
            with contextlib.suppress(OSError):
                Path(store.home, top, old).rmdir()

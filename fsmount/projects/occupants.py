"""The store's record of which project is in which folder, and which has been. All here may block."""

import contextlib
import hashlib
import json
import os
import time

from backends.store import Store
from fsmount.host.births import birth_of_folder, time_of
from fsmount.host.worktrees import ancestors, project_place
from fsmount.projects.repository import repository_at
from policy.project_identity import Identity, Occupant

_STORE_BIRTH = "birth"


class Occupants:
    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._seen: dict[str, tuple[object, Identity]] = {}
        self._last_found: dict[str, float] = {}
        """By folder: when its project was last found there."""
        # A store that was restored or copied has outlived the folders that it knew. Their paths have to do.
        if (birth := str(birth_of_folder(str(store.state)))) != self._db.fact(_STORE_BIRTH):
            with contextlib.suppress(OSError):  # A full disk must not keep the daemon from starting.
                unborn = "json_set(identity, '$[2]', NULL, '$[3]', NULL, '$[5]', NULL)"
                self._db.query(f"UPDATE projects SET identity = {unborn}")
                self._db.set_fact(_STORE_BIRTH, birth)

    def all(self) -> list[Occupant]:
        """The latest come first."""
        return self._select("1 ORDER BY until DESC NULLS FIRST, rowid")

    def folders(self) -> set[str]:
        return {
            os.fsdecode(one) for (one,) in self._db.query("SELECT folder FROM projects WHERE until IS NULL")
        }

    def recorded_at(self, folder: str) -> list[Occupant]:
        """Those that are not known to have left."""
        return self._select("folder = ? AND until IS NULL", os.fsencode(folder))

    def former(self, folder: str, time: float) -> str | None:
        """The mission of a project that `folder` was in at that time, and that has left since."""
        for step in ancestors(folder):
            names = os.fsencode(step), os.fsencode(folder_digest(step))
            left = self._select("folder IN (?, ?) AND until ORDER BY until", *names)
            left = [one for one in left if step == folder or not one.identity.is_plain_folder]
            if later := [one for one in left if (one.until or 0) > time]:
                return later[0].mission
            if left and not os.path.lexists(step):
                return left[-1].mission
        return None

    def _select(self, condition: str, *values: object) -> list[Occupant]:
        rows = self._db.query(f"SELECT * FROM projects WHERE {condition}", *values)
        return [Occupant(os.fsdecode(f), mission, Identity(*json.loads(i)), t) for f, mission, i, t in rows]

    def record(self, occupant: Occupant) -> None:
        """In place of what is known of that project's being in that folder now."""
        folder, mission, identity, until = os.fsencode(occupant.folder), *occupant[1:]
        with self._db.transaction():
            self._db.query(
                "DELETE FROM projects WHERE folder = ? AND mission = ? AND until IS NULL", folder, mission
            )
            self._db.query(
                "INSERT INTO projects VALUES (?, ?, ?, ?)", folder, mission, json.dumps(identity), until
            )

    def record_leaving(self, occupant: Occupant) -> None:
        """As of now, or of when another project came there."""
        self.record(occupant._replace(until=self._successor_came(occupant) or time.time()))

    def _successor_came(self, occupant: Occupant) -> float | None:
        folder, birth = occupant.folder, self.identity_at(occupant.folder).birth
        if birth in (None, occupant.identity.birth):
            return None
        ((last_run,),) = self._db.query("SELECT max(started) FROM runs WHERE mission = ?", occupant.mission)
        was_elsewhere = any(one.identity.birth == birth and one.folder != folder for one in self.all())
        last_seen = max(time_of(occupant.identity.birth), last_run or 0, self._last_found.get(folder, 0))
        if time_of(birth) > last_seen and not was_elsewhere:
            return time_of(birth)
        # It is older than its stay. Moving it has touched both it and the folder around it.
        with contextlib.suppress(FileNotFoundError):
            return min(os.stat(folder).st_ctime, os.stat(os.path.dirname(folder)).st_mtime)
        return None

    def moved_to(self, folder: str) -> Occupant | None:
        """The project whose folder this is, though it is recorded at another path."""
        condition = "until IS NULL AND json_extract(identity, '$[5]') = ? AND folder != ?"
        return next(iter(self._select(condition, birth_of_folder(folder), os.fsencode(folder))), None)

    def is_still_there(self, folder: str, mission: str, *, is_pinned: bool = False) -> bool:
        """False if another project is there now, unless the folder `is_pinned`. Else the record follows."""
        if not os.path.isdir(folder):
            return True
        known = next((one for one in self.recorded_at(folder) if one.mission == mission), None)
        found = self.identity_at(folder, known and known.identity)
        if known and not (is_pinned or known.identity.may_be_at_its_place(found)):
            return False
        self._last_found[folder] = time.time()
        # While its `.git` is away, the project stays what it was.
        if not known or (found != known.identity and (found.first_commit or not known.identity.first_commit)):
            with contextlib.suppress(OSError):  # On a full disk, the next call tries again.
                self.record(Occupant(folder, mission, found))
        return True

    def identity_at(self, folder: str, earlier: Identity | None = None) -> Identity:
        """Git is asked only after a change, and for the first commit only if `earlier` will not do."""
        repository = repository_at(folder) if project_place(folder).is_repository else None
        own = birth_of_folder(folder)
        if repository is None:
            return Identity(birth=own, top_birth=own, own_birth=own)
        births = birth_of_folder(repository.common_dir), birth_of_folder(repository.folder)
        stamp, identity = self._seen.get(folder, (None, Identity()))
        if stamp != (now := (births, repository.stamp())):
            is_same = earlier and earlier.birth and earlier.birth == births[0]
            first = (earlier and is_same and earlier.first_commit) or repository.first_commit()
            identity = Identity(first, repository.remote_address(), *births, folder[len(repository.folder) :])
            self._seen[folder] = now, identity
        return identity._replace(own_birth=own)


def folder_digest(folder: str) -> str:
    """Release 0.3 kept only this of a folder that a project had left."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]

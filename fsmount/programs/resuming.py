"""Copying a project's transcripts between the user's folders and its home, so that they resume on both sides.

Importing does not depend on this: it reads both sides. A transcript that has changed on both stays as it is.
"""

import contextlib
import fcntl
import functools
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from backends.store import Store
from fsmount.programs.program import AgentProgram
from fsmount.programs.transcripts import (
    HANDED_OUT,
    Search,
    Transcript,
    handed_out,
    home_of,
    is_path,
)

MissionOf = Callable[[str, float], str | None]
"""Says whose a working folder was at some time."""


def exchange(program: AgentProgram, store: str, mission: str, mission_of: MissionOf) -> list[str]:
    """Returns notices."""
    with open(f"{home_of(store, mission)}/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with Search(os.environ) as outside, Search.of_home(store, mission) as inside:
            return list(_Exchange(program, store, mission, functools.cache(mission_of)).run(outside, inside))


class _Exchange:
    def __init__(self, program: AgentProgram, store: str, mission: str, mission_of: MissionOf) -> None:
        self._store, self._mission, self._mission_of = store, mission, mission_of
        self._find, self._opening = program.transcripts.find, program.transcripts.opening
        self._record = Path(home_of(store, mission), f"{program.name}.json")
        self._pairs: dict[str, tuple[str, str]] = {}
        """By the path outside: the path from the home, and the edition that both last had."""
        self._folders: dict[str, str] = {}
        """Those of the transcripts outside, so that each is read once."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._pairs, self._folders = json.loads(self._record.read_bytes())
        self._now = time.time()
        self._claims = handed_out(store)

    def run(self, outside: Search, inside: Search) -> Iterator[str]:
        home = self._record.parent
        theirs, ours = ({one.path: one for one in self._find(search)} for search in (outside, inside))
        paired = {str(home / inner): outer for outer, (inner, _) in self._pairs.items()}
        before = dict(self._pairs)
        for path, one in ours.items():
            outer = paired.get(path)
            if outer is None or self._pairs[outer][1] != one.edition:
                yield from self._carry(one, outer, outside, theirs)
            elif outer not in theirs and not os.path.lexists(outer):
                with contextlib.suppress(OSError, sqlite3.Error):  # The user has deleted the conversation.
                    if one.delete_as_copy_of(outer):
                        del self._pairs[outer]
        for path, one in theirs.items():
            inner = str(home / before[path][0]) if path in before else None
            if self._pairs.get(path) == before.get(path) and (
                inner not in ours or before[path][1] != one.edition
            ):
                yield from self._carry(one, inner, inside, ours)
        self._save(self._record, [self._pairs, {p: f for p, f in self._folders.items() if p in theirs}])

    def _carry(
        self, one: Transcript, path: str | None, to: Search, there: dict[str, Transcript]
    ) -> Iterator[str]:
        """Copy it to the other side, if it is the project's. `path` is its place there, if that is known."""
        is_leaving = not to.mission
        try:
            folder = self._folder_of(one, cached=not is_leaving)
            if not (self._may_leave(folder) if is_leaving else self._may_enter(one, folder)):
                return
            if not (path := path or one.twin(folder, to)):
                return
            outer, inner = (path, one.path) if is_leaving else (one.path, path)
            if path not in there or there[path].edition != one.edition:
                if path in there and (
                    outer not in self._pairs or self._pairs[outer][1] != there[path].edition
                ):
                    if is_leaving:
                        yield f"{outer} has also changed in a sandbox. Each side keeps its own."
                    return
                if is_leaving and not self._claim(outer):
                    return
                one.copy_to(path, self._may_leave if is_leaving else None)
            self._pairs[outer] = os.path.relpath(inner, self._record.parent), one.edition
        except (OSError, sqlite3.Error, ValueError) as error:
            where, cause = "outside" if is_leaving else "inside", getattr(error, "strerror", None) or error
            yield f"{one.path} cannot be resumed {where} the sandbox. {cause}."

    def _folder_of(self, one: Transcript, *, cached: bool) -> str:
        if cached and one.path in self._folders:
            return self._folders[one.path]
        facts = self._opening(one)
        if cached and facts.folder:
            self._folders[one.path] = facts.folder
        return facts.folder

    def _is_own(self, folder: str, at: float = 0) -> bool:
        return is_path(folder) and self._mission_of(folder, at or self._now) == self._mission

    def _may_enter(self, one: Transcript, folder: str) -> bool:
        if claim := self._claims.get(one.path):
            return claim == self._mission
        # Another project may have been in that folder then.
        return self._is_own(folder) and self._is_own(folder, self._opening(one).began or one.modified)

    def _may_leave(self, folder: str) -> bool:
        """With `--mission`, the user may have started the run in any folder."""
        return folder == os.getcwd() or (self._is_own(folder) and os.path.realpath(folder) == folder)

    def _claim(self, path: str) -> bool:
        """Note the path as the mission's, before anything is written there. False if it is another's."""
        if path not in self._claims:
            self._claims[path] = self._mission
            own = [claimed for claimed, mission in self._claims.items() if mission == self._mission]
            self._save(self._record.with_name(HANDED_OUT), own, durable=True)
        return self._claims[path] == self._mission

    def _save(self, file: Path, value: object, *, durable: bool = False) -> None:
        store = Store(self._store)
        store.save(str(file.relative_to(store.state)), json.dumps(value), durable=durable)

"""Taking a file's past out of history for good. Who and when stay."""

import contextlib
import json
import posixpath
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from itertools import takewhile
from typing import NamedTuple

from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import Database, History
from policy.addresses import SlotPath
from policy.redacting import BOILERPLATE, distinctive_lines, lines_in
from policy.versions import APPEND_RUN_SECONDS, Action, Version, companions_of, repository_of

_LARGEST_BOILERPLATE = 1024


class RedactionPlan(NamedTuple):
    versions: list[Version]
    still_in: list[SlotPath]
    """Files that have such content now. Their next change would bring it back into history."""


async def plan_redaction(core: Core, within: SlotPath, number: int | None) -> RedactionPlan:
    """What to take for a file or folder, or for one version of a file."""
    await core[History].catch_up(within.slot)
    present = {line async for text in _texts_within(core, within) for line in lines_in(text)}
    versions, suspect = await core[History].read(lambda db: _select(db, within, number, present))
    places = dict.fromkeys(version.place for version in versions)
    still_in = [
        place
        for place in places
        if any([content in text async for text in _texts_within(core, place) for content in suspect])
    ]
    return RedactionPlan(versions, still_in)


async def _texts_within(core: Core, place: SlotPath) -> AsyncIterator[bytes]:
    """Of the files that are at or below `place` now, as far as history would keep them."""
    if place.slot not in core.slots.config.memories:
        return
    slot = core.slots.root_of(place.slot).slot
    for path in [place.path, *(path for path, _ in await slot.backend.walk(place.path))]:
        with contextlib.suppress(OSError):
            yield (await slot.backend.peek(path, 0, slot.spec.rules.history_max_file))[1]


def _select(
    db: Database, place: SlotPath, number: int | None, present: set[bytes]
) -> tuple[list[Version], list[bytes]]:
    """The versions, and the contents that may be the secret or hold it. `present` are the lines there now.

    The user has taken the secret out first, so it is among the lines that the past has and the present
    lacks. Beyond the file's own past, only what holds such a line is taken.
    """
    own, namesakes = _past_of(db, place)
    past = [version for version in own if version.content and version.size]
    named = [v for v in past if number is None or (v.id == number and v.place == place)]
    texts = _Texts(db, past)
    earlier = [v for v in past if number is not None and v.id < number and v.place == place][-1:]
    removed = texts.lines(named) - present - BOILERPLATE
    removed = (removed - texts.lines(earlier)) or removed
    taken = {*named, *texts.holding(removed), *set(past).intersection(_with_appends(db, named))}

    distinctive = [v for v in texts.holding(removed) if v in taken] or texts.longest(named)
    distinctive = [
        v for v in distinctive if v.size > _LARGEST_BOILERPLATE or distinctive_lines(texts.lines([v]))
    ]
    taken.update(v for v in _with_appends(db, distinctive) if v.slot == place.slot)
    # Unrelated files may begin alike. So in other memories, only what has all of a content is a copy of it.
    taken.update(_with_appends(db, texts.longest(distinctive)))
    taken.update(
        _Texts(db, [*namesakes, *_short_lived_beside(db, place, named)]).holding(distinctive_lines(removed))
    )
    taken = {v for v in taken if v in own or not repository_of(v.path)}  # All repositories have files alike.
    # A large file's lines are not compared, so any that came later may have kept them.
    taken.update(queries.with_large(db, {v.large for v in own if v.id >= (number or 0)}))
    return sorted(taken), [texts.of(version) for version in texts.shortest(distinctive)]


class _Texts:
    """Some versions' contents. A chain of appends is read once, by its longest, however long it is."""

    def __init__(self, db: Database, versions: Iterable[Version]) -> None:
        self._db = db
        self._versions = list(versions)
        self._bases: dict[int | None, int] = dict(
            db.execute("SELECT id, base FROM contents WHERE base NOT NULL")
        )

    def of(self, version: Version) -> bytes:
        return queries.content_of_version(self._db, version.id) or b""

    def _chains(self, versions: Iterable[Version]) -> list[list[Version]]:
        """Each longest first, and each one a start of that."""
        by_content: dict[int | None, list[Version]] = defaultdict(list)
        for version in versions:
            by_content[version.content].append(version)
        chains, seen = [], set[int | None]([None])
        for content in sorted(by_content, key=lambda content: -by_content[content][0].size):
            chain: list[Version] = []
            while content not in seen:
                seen.add(content)
                chain += by_content.get(content, ())
                content = self._bases.get(content)
            chains += [chain] if chain else []
        return chains

    def longest(self, versions: Iterable[Version]) -> list[Version]:
        return [chain[0] for chain in self._chains(versions)]

    def shortest(self, versions: Iterable[Version]) -> list[Version]:
        return [chain[-1] for chain in self._chains(versions)]

    def lines(self, versions: Iterable[Version]) -> set[bytes]:
        return set().union(*(lines_in(self.of(version)) for version in self.longest(versions)))

    def holding(self, lines: set[bytes]) -> list[Version]:
        holders: list[Version] = []
        for chain in self._chains(self._versions) if lines else ():
            offset = 0
            for line in self.of(chain[0]).splitlines(keepends=True):
                if line.strip() in lines:
                    break
                offset += len(line)
            holders += (version for version in chain if version.size > offset)
        return holders


def _past_of(db: Database, place: SlotPath) -> tuple[set[Version], set[Version]]:
    """All versions at or below `place`, with those under its earlier names and in editors' side files.

    And apart from those, the versions of other files that had one of the names before.
    """
    past, names, namesakes = set(queries.search(db, place)), {place.path}, set[Version]()
    pending = list(past)
    while pending:
        version = pending.pop()
        if version.action is Action.MOVE_IN and version.other:
            names.add(version.other)
            older = [old for old in queries.of_path(db, place.slot, version.other) if old.id < version.id]
            life = set(takewhile(lambda old: old.kind, reversed(older[:-1])))  # The last is the move.
            pending += life - past
            past |= life
            namesakes.update(older)
    companions = (companion for name in names for companion in companions_of(name))
    past.update(*(queries.of_path(db, place.slot, companion) for companion in companions))
    return past, namesakes - past


def _short_lived_beside(db: Database, place: SlotPath, named: list[Version]) -> list[Version]:
    """Versions of files in the same folder that one author made and soon deleted, as a failed save does."""
    folder = posixpath.dirname(place.path)
    lives: dict[str, list[Version]] = defaultdict(list)
    found: list[Version] = []
    for version in queries.search(db, place._replace(path=folder)) if named else ():
        if posixpath.dirname(version.path) == folder:
            life = lives[version.path]
            life.append(version)
            if version.kind is None:
                is_brief = (
                    life[0].action is Action.CREATE and version.time - life[0].time < APPEND_RUN_SECONDS
                )
                found += life if is_brief and len({step.author for step in life}) == 1 else ()
                del lives[version.path]
    return [version for version in found if version.content]


def _with_appends(db: Database, versions: Iterable[Version]) -> list[Version]:
    """Every version that holds the whole text of one of these: equal contents, and what was appended."""
    tainted = """WITH RECURSIVE tainted(id) AS (
        SELECT value FROM json_each(?)
        UNION SELECT contents.id FROM contents JOIN tainted ON contents.base = tainted.id)"""
    seeds = json.dumps([version.content for version in versions])
    return queries.select(db, f"content IN ({tainted} SELECT id FROM tainted)", seeds)


def redact(db: Database, numbers: Iterable[int]) -> list[int]:
    """Drop the contents of exactly these versions. Returns those that had one."""
    chosen = "coalesce(content, large) NOT NULL AND id IN (SELECT value FROM json_each(?))"
    values = (json.dumps(list(numbers)),)
    found = sorted(number for (number,) in db.execute(f"SELECT id FROM versions WHERE {chosen}", values))
    db.execute(
        f"UPDATE versions SET content = NULL, large = NULL, size = 0, gap = 'redacted' WHERE {chosen}", values
    )
    return found

"""What the runs did to memory, joined with their records and their conversations."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from backends.anchor import OUT_OF_REACH
from backends.store import Store
from fsmount.conversations.archive import PAGES_FOLDER
from fsmount.conversations.pages import LARGEST_HEAD, parse_head
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.lines import only_in, work_group_of
from fsmount.history.reports import FileChange, Work
from fsmount.runs.records import RunRecords
from policy.addresses import SlotPath
from policy.callers import Author, Run
from policy.names import is_within
from policy.notes.secrets import masked
from policy.slots import SlotSpec
from policy.text import decode
from policy.units import DAY, show_time
from policy.versions import Action, Version, is_listed

_USUAL_HEAD, _FIRST_TURN = 2048, b"\n## "


class RunFacts:
    def __init__(self, store: Store, since: float) -> None:
        """It looks only at conversations that ended after about `since`."""
        self._home, self._since = store.home, since - DAY
        self._records, self._pages = RunRecords(store), functools.cache(self._pages_of)

    def _pages_of(self, mission: str) -> dict[str, str]:
        """By run, the path of its page. Only the titles that are asked for are worth masking."""
        found, folder = dict[str, str](), f"{PAGES_FOLDER}/{mission}"
        with contextlib.suppress(*OUT_OF_REACH):
            for name in sorted(name for name in os.listdir(f"{self._home}/{folder}") if name.endswith(".md")):
                with contextlib.suppress(*OUT_OF_REACH, IsADirectoryError):
                    if os.stat(f"{self._home}/{folder}/{name}").st_mtime >= self._since:
                        _, newline, fields = self._head_of(page := f"{folder}/{name}").partition("\n")
                        found |= dict.fromkeys(parse_head(newline + fields).runs, page)
        return found

    def _head_of(self, page: str) -> str:
        with open(f"{self._home}/{page}", "rb", buffering=0) as file:
            head = file.read(_USUAL_HEAD)
            head += b"" if _FIRST_TURN in head else file.read(LARGEST_HEAD)
        return decode(head.partition(_FIRST_TURN)[0])

    def page_of(self, run: Run | None) -> tuple[str | None, str | None]:
        """The title and the path of its conversation."""
        with contextlib.suppress(*OUT_OF_REACH):
            if page := run and self._pages(run.mission).get(run.id):
                return parse_head(self._head_of(page).partition("\n")[0]).title, page
        return None, None

    def of(self, version: Version) -> dict[str, Any]:
        """The fields of a `Provenance`."""
        author, (title, page) = version.author, self.page_of(run := version.author.as_run)
        who = {
            "time": show_time(version.time),
            "by": author.at(version.origin),
            "mission": author.mission,
            "run": author.run,
        }
        return who | {"program": run and self._records.get(run).program, "title": title, "conversation": page}


def work_since(
    db: Database, store: Store, within: Sequence[SlotPath], since: float, masking: Collection[SlotSpec]
) -> list[Work]:
    """The changes by run, oldest first."""
    found, changes = dict[object, Work](), list(changes_in(db, within, since, masking))
    facts = RunFacts(store, min((first.time for first, _ in changes), default=since))
    for first, change in changes:
        if (group := work_group_of(first)) not in found:
            found[group] = Work(**facts.of(first))
        found[group].changes.append(change)
    return list(found.values())


def changes_in(
    db: Database,
    within: Sequence[SlotPath],
    since: float,
    masking: Collection[SlotSpec],
    author: Author | None = None,
) -> Iterator[tuple[Version, FileChange]]:
    """Oldest first, each with its first version. Secrets are masked in `masking`, if their rules say so."""
    screened = {spec.address for spec in masking if spec.rules.scan_secrets}
    if author:
        own = queries.search(db, None, author)
        places, since = {v.place for v in own}, min((v.time for v in own), default=since)
    else:
        places = queries.changed_since(db, since)
    tops = [str(top) for top in within]
    wanted = [one for one in places if is_listed(one.path) and any(is_within(str(one), top) for top in tops)]
    texts = queries.texts(db, [v for place in wanted for v in queries.of_path_since(db, place, since)])
    for before, first, after in sorted(texts.turns(since), key=lambda turn: turn[1].id):
        if author not in (None, first.author):
            continue
        old, new = texts.sides(before, after)
        old, new = (masked(text) if text and first.slot in screened else text for text in (old, new))
        gained, lost = ([decode(line) for line in only_in(*sides)] for sides in ((new, old), (old, new)))
        action = "deleted" if not after.kind else "changed" if before and before.kind else "created"
        if after.gap or (before and before.gap):
            gained, lost = [], []
        if first.action is Action.MOVE_IN:
            action = f"renamed from {first.other}"
        elif before and _content_of(before) == _content_of(after):
            continue
        yield first, FileChange(str(first.place), action, gained, lost)


def _content_of(version: Version) -> tuple[object, ...]:
    return version.kind, version.content, version.large, version.size

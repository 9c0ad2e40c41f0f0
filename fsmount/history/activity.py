"""What the runs did to memory, joined with their records and their conversations."""

import contextlib
import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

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


class RunFacts:
    def __init__(self, store: Store, since: float) -> None:
        """It looks only at conversations that ended after about `since`."""
        self._home, self._since = store.home, since - DAY
        self._record, self._pages = functools.cache(RunRecords(store).get), functools.cache(self._pages_of)

    def _pages_of(self, mission: str) -> dict[str, tuple[str, str]]:
        found: dict[str, tuple[str, str]] = {}
        for page in sorted(Path(self._home, PAGES_FOLDER, mission).glob("*.md")):
            with contextlib.suppress(OSError):
                if page.stat().st_mtime >= self._since:
                    with open(page, "rb") as file:
                        head = parse_head(decode(file.read(LARGEST_HEAD).partition(b"\n## ")[0]))
                    found |= dict.fromkeys(head.runs, (head.title, str(page.relative_to(self._home))))
        return found

    def page_of(self, run: Run | None) -> tuple[str | None, str | None]:
        """The title and the path of its conversation."""
        return (run and self._pages(run.mission).get(run.id)) or (None, None)

    def of(self, version: Version) -> dict[str, Any]:
        """The fields of a `Provenance`."""
        author, (title, page) = version.author, self.page_of(run := version.author.as_run)
        who = {
            "time": show_time(version.time),
            "by": author.at(version.origin),
            "mission": author.mission,
            "run": author.run,
        }
        return who | {"program": run and self._record(run).program, "title": title, "conversation": page}


def work_since(
    db: Database,
    store: Store,
    within: Sequence[SlotPath],
    since: float,
    masking: Collection[SlotSpec],
    author: Author | None = None,
) -> list[Work]:
    """Oldest first. Secrets are masked in the slots in `masking`, if their rules say so."""
    screened = {spec.address for spec in masking if spec.rules.scan_secrets}
    recent = queries.search(db, None, author) if author else queries.select(db, "time >= ?", since)
    places = {v.place for v in recent if is_listed(v.path)}
    wanted = [place for place in places if any(is_within(str(place), str(top)) for top in within)]
    texts = queries.texts(db, [version for place in wanted for version in queries.of_path(db, *place)])
    facts, found = RunFacts(store, min((v.time for v in recent), default=since)), dict[object, Work]()
    for before, first, after in sorted(texts.turns(since), key=lambda turn: turn[1].id):
        if author not in (None, first.author):
            continue
        old, new = texts.text(before), texts.text(after)
        if old.endswith(b"\n") and new.startswith(old):
            old, new = b"", new[len(old) :]
        old, new = (masked(text) if first.slot in screened else text for text in (old, new))
        gained, lost = ([decode(line) for line in only_in(*sides)] for sides in ((new, old), (old, new)))
        action = "deleted" if not after.kind else "changed" if before and before.kind else "created"
        if after.gap or (before and before.gap):
            gained, lost = [], []
        if first.action is Action.MOVE_IN:
            action = f"renamed from {first.other}"
        elif before and _content_of(before) == _content_of(after):
            continue
        work = found.setdefault(work_group_of(first), Work(**facts.of(first)))
        work.changes.append(FileChange(str(first.place), action, gained, lost))
    return list(found.values())


def _content_of(version: Version) -> tuple[object, ...]:
    return version.kind, version.content, version.large, version.size

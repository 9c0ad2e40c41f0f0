"""What the runs did to memory, joined with their records and their conversations."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import patiencediff

from backends.store import Store
from fsmount.conversations.catalog import pages_of
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.lines import lines_in, only_in, work_group_of
from fsmount.history.reports import FileChange, Work
from fsmount.runs.records import RunRecords
from policy.addresses import SlotPath
from policy.callers import Author
from policy.names import is_within
from policy.notes.secrets import masked
from policy.slots import SlotSpec
from policy.text import decode
from policy.units import DAY, show_time
from policy.versions import Action, Version, is_listed


class RunFacts:
    def __init__(self, store: Store, since: float) -> None:
        """It looks only at conversations that ended after about `since`."""
        self._records = RunRecords(store)
        self._pages = functools.cache(
            lambda mission: {
                run: page
                for page in pages_of(store.home, mission)
                if page.head.ended >= since - DAY
                for run in page.head.runs
            }
        )

    def of(self, version: Version) -> dict[str, Any]:
        """The fields of a `Provenance`."""
        author, run = version.author, version.author.as_run
        page = run and self._pages(run.mission).get(run.id)
        who = {
            "time": show_time(version.time),
            "by": author.at(version.origin),
            "mission": author.mission,
            "run": author.run,
        }
        about = {"title": page.title, "conversation": page.path} if page else {}
        return who | about | {"program": run and self._records.get(run).program}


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
    versions = queries.changed_since(db, {top.slot for top in within}, since, author)
    places = (place for place in {version.place for version in versions} if is_listed(place.path))
    tops = [str(top) for top in within]
    wanted = {place for place in places if any(is_within(str(place), top) for top in tops)}
    texts = queries.texts(db, [version for version in versions if version.place in wanted])
    for before, first, after in sorted(texts.turns(since), key=lambda turn: turn[1].id):
        if author not in (None, first.author):
            continue
        old, new = texts.sides(before, after)
        old, new = (masked(text) if text and first.slot in screened else text for text in (old, new))
        gained, lost = _lines_only_in(new, old), _lines_only_in(old, new)
        action = "deleted" if not after.kind else "changed" if before and before.kind else "created"
        if after.gap or (before and before.gap):
            gained, lost = [], []
        if first.action is Action.MOVE_IN:
            action = f"renamed from {first.other}"
        elif before and _content_of(before) == _content_of(after):
            continue
        yield first, FileChange(str(first.place), action, gained, lost)


def _lines_only_in(text: bytes, other: bytes) -> list[str]:
    """In their order. Of equal lines, such as a code block's fences, a diff tells which are the new ones."""
    found = only_in(text, other)
    if found and other:
        lines, wanted = lines_in(text), Counter(found)
        if any(number > 1 and line in wanted for line, number in Counter(lines).items()):
            changes = patiencediff.PatienceSequenceMatcher(None, lines_in(other), lines).get_opcodes()
            found = []
            for line in chain(*(lines[start:end] for tag, _, _, start, end in changes if tag != "equal")):
                found += [line] if wanted[line] > 0 else []
                wanted[line] -= 1
    return list(map(decode, found))


def _content_of(version: Version) -> tuple[object, ...]:
    return version.kind, version.content, version.large, version.size

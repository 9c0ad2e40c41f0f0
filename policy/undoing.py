"""Taking one author's change back out of a file that others may have changed since."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from policy.callers import Author
from policy.text import count
from policy.versions import Action, Version, is_transient

Clash = tuple[bytes, bytes, bytes]
"""Lines that both sides changed: as they were before the author's change, after it, and now."""
Merge = Callable[[bytes, bytes, bytes], Sequence[bytes | Clash]]
"""A three-way merge of whole lines, given the three texts in the order of a `Clash`."""


class CannotUndo(Exception):
    """With the reason."""


class Step(NamedTuple):
    """What one author did to one path, with nobody else in between."""

    before: Version | None
    first: Version
    after: Version
    path_now: str
    """Others may have renamed the file since."""
    is_latest: bool
    is_undone: bool

    @property
    def effect(self) -> str | None:
        """`created`, `changed` or `deleted`. None if the path ended as it began."""
        old, new = (
            version and version.kind and (version.kind, version.mode, version.content)
            for version in (self.before, self.after)
        )
        if old == new and not self.after.gap:
            return None
        return "changed" if old and new else "created" if new else "deleted"


def undo_prefix(run: str | None) -> str:
    """Starts the id of every undo of `run`, so that a second one can tell what the first has done."""
    return f"undo-{zlib.crc32((run or '').encode()):08x}"


def steps_of(author: Author, trail: Sequence[Version]) -> list[Step]:
    """Oldest first. `trail` has every version of the paths in question, in order."""
    by_path: dict[tuple[str, str], list[Version]] = {}
    for version in trail:
        if version.action is not Action.STRAY:
            by_path.setdefault((version.slot, version.path), []).append(version)
    steps = []
    for versions in by_path.values():
        before = None
        for who, group in groupby(versions, lambda version: version.author):
            own = list(group)
            if who == author:
                path = _path_now(own[-1], by_path)
                is_undone = _is_undone(own[-1], by_path.get((own[-1].slot, path), ()))
                steps.append(Step(before, own[0], own[-1], path, own[-1] is versions[-1], is_undone))
            before = own[-1]
    return sorted(steps, key=lambda step: step.after.id)


def _is_undone(version: Version, others: Sequence[Version]) -> bool:
    prefix = undo_prefix(version.author.run)
    return any(
        other.id > version.id
        and other.author.role == "owner"
        and (other.author.run or "").startswith(prefix)
        and not _is_undone(other, others)
        for other in others
    )


def _path_now(version: Version, by_path: dict[tuple[str, str], list[Version]]) -> str:
    path, since = version.path, version.id
    while version.kind is not None:
        later = by_path.get((version.slot, path), ())
        gone = next((other for other in later if other.id > since and other.kind is None), None)
        if gone is None or gone.author == version.author or not gone.other or is_transient(gone.other):
            break
        path, since = gone.other, gone.id
    return path


class TakenBack(NamedTuple):
    text: bytes
    remark: str = ""


def take_back(path: str, before: bytes, after: bytes, now: bytes, merge: Merge) -> TakenBack:
    """`now` without the change from `before` to `after`. A missing file is empty. Raises CannotUndo."""
    if before == after or now == before:
        return TakenBack(now)
    if now == after:
        return TakenBack(before)
    if any(b"\0" in text for text in (before, after, now)):
        raise CannotUndo("it is not text, and has been changed since")
    if before.startswith(after) and now.startswith(_ended(before)):
        return TakenBack(now)  # What was cut off the end is back already.
    # Only in notes does a line mean something by itself, whatever file it was first written for.
    is_note = path.lower().endswith((".md", ".txt"))
    if not after and (not is_note or not _words(before).isdisjoint(_words(now))):
        raise CannotUndo("it has been written anew since")
    if (joined := _around(before, after, now)) is not None:
        return TakenBack(joined)
    if after.startswith(_ended(before)) and (before or is_note):
        return _without_appended(before, after, now)
    parts = [
        part if isinstance(part, bytes) else _around(*part)
        for part in merge(_ended(before), _ended(after), _ended(now))
    ]
    if None in parts:
        raise CannotUndo("the same lines have been changed since")
    return TakenBack(b"".join(filter(None, parts)))


def _ended(text: bytes) -> bytes:
    return text + b"\n" if text and not text.endswith(b"\n") else text


def _words(text: bytes) -> set[bytes]:
    return {line.strip() for line in text.splitlines()} - {b""}


def _around(before: bytes, after: bytes, now: bytes) -> bytes | None:
    """If others have only added at one end of `after`: `before`, with what they added."""
    if now.startswith(after):
        added = now[len(after) :]
        return _ended(before) + (added if _ended(after) == after else re.sub(rb"\A\r?\n", b"", added))
    if now.endswith(b"\n" + after):
        return now[: -len(after)] + before
    return None


def _without_appended(before: bytes, after: bytes, now: bytes) -> TakenBack:
    """A merge would give up where others have edited next to these lines, or have sorted them."""
    lines = now.splitlines(keepends=True)
    old, new, first_added = after.splitlines(), now.splitlines(), len(before.splitlines())
    partner = dict(_aligned(old, new))
    doomed = {at for at, origin in partner.items() if origin >= first_added}
    moved = Counter(old[first_added:]) - Counter(new[at] for at in doomed)
    surplus = Counter(line for at, line in enumerate(new) if at not in doomed) - Counter(old[:first_added])
    for at in reversed(range(len(new))):
        if at not in partner and new[at].strip() and moved[new[at]] > 0 < surplus[new[at]]:
            doomed.add(at)
            moved[new[at]] -= 1
            surplus[new[at]] -= 1
    missing = sum(number for line, number in moved.items() if line.strip())
    remark = f"{count(missing, 'appended line')} had been edited or removed since" if missing else ""
    return TakenBack(b"".join(line for at, line in enumerate(lines) if at not in doomed), remark)


def _aligned(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """For each line that both have: its index in `new`, and in `old`."""
    same = next(
        (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
        min(len(old), len(new)),
    )
    yield from ((at, at) for at in range(same))
    for origin, at, length in SequenceMatcher(None, old[same:], new[same:]).get_matching_blocks():
        yield from ((same + at + step, same + origin + step) for step in range(length))

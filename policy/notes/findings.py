"""What `tidy` reports of a memory's notes. Each finding is a warning with a line."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from policy.addresses import SlotPath
from policy.learning.tidying import UNUSED_SECONDS
from policy.notes.bullets import Bullet, bullets_in
from policy.notes.corrections import lines_of, nearly_equal, shown
from policy.notes.encoding import is_note
from policy.notes.fences import fenced
from policy.notes.screening import faults_in
from policy.notes.secrets import masked
from policy.notes.warnings import NoteWarning
from policy.recall.terms import words_of

_CODE = re.compile(r"`[^`]*`")
_LINK = re.compile(
    r"\]\(\s*(?:<([^<>]+)>|((?:[^\s()]|\([^\s()]*\))+))|^ {0,3}\[[^\]^][^\]]*\]:\s+(\S+\.md)\b"
)
_WIKI_LINK = re.compile(r"\[\[([^\[\]|#^\\]+)[^\[\]]*\]\]")
# An undated bullet as short as "- none" belongs to its place.
_FEWEST_WORDS = 3


class NoteText(NamedTuple):
    place: SlotPath
    data: bytes
    last_use: float
    """Or its last change, if that is later."""


def findings_in(
    texts: Sequence[NoteText], paths: Collection[str], now: float, *, scan_secrets: bool
) -> Iterator[NoteWarning]:
    """`paths` are those of all that is in the memory. Sizes are the daemon's to judge."""
    names = {name for path in paths for name in _wiki_names(path)}
    bullets: list[tuple[SlotPath, Bullet]] = []
    for place, data, last_use in texts:
        yield from map(_without_remedy, faults_in(place, data, scan_secrets=scan_secrets))
        if is_note(place.path):
            lines = lines_of(masked(data) if scan_secrets else data)
            bullets += ((place, bullet) for bullet in bullets_in(lines))
            yield from _broken_links(place, lines, paths, names)
            if last_use < now - UNUSED_SECONDS:
                text = "no run has read it, been given it or recalled it for 90 days"
                yield NoteWarning(*place, "unused", text, "", {"line": 1})
    yield from _repeats(bullets)


def _without_remedy(fault: NoteWarning) -> NoteWarning:
    if fault.kind == "secret":
        return fault._replace(
            text=f"a secret ({fault.figures['secret']}); revoke it, and run `slotfs redact --text -`"
        )
    return fault._replace(text="conflict markers")


def of_size(warning: NoteWarning) -> NoteWarning:
    text = f"{warning.figures['size']} bytes, over the limit of {warning.figures['limit']}"
    return warning._replace(text=text, figures={**warning.figures, "line": 1})


def _wiki_names(path: str) -> Iterator[str]:
    parts = path.casefold().split("/")
    for start in range(max(len(parts) - 8, 0), len(parts)):
        yield (name := "/".join(parts[start:]))
        yield name.removesuffix(".md")


def _broken_links(
    place: SlotPath, lines: Sequence[str], paths: Collection[str], names: Collection[str]
) -> Iterator[NoteWarning]:
    folder, code = posixpath.dirname(place.path), fenced(lines)
    for number, line in enumerate(lines, 1):
        prose = "" if number - 1 in code or "]" not in line else _CODE.sub("", line[:10_000])
        # With spaces inside its brackets, it is a shell's test.
        wiki = (name for name in _WIKI_LINK.findall(prose) if name == name.strip())
        gone = [name for name in wiki if name.casefold() not in names]
        for target in map("".join, _LINK.findall(prose)):
            path = unquote(re.split("[#?]", target)[0])
            here = posixpath.normpath(posixpath.join(folder, path))
            is_elsewhere = (
                not path or re.match(r"[\w+.-]+:|/|~", path) or here.startswith("..") or here == "."
            )
            gone += [] if is_elsewhere or here in paths or path in paths else [path]
        for target in gone:
            figures: dict[str, int | str] = {"line": number, "target": target}
            yield NoteWarning(*place, "broken_link", f"a link to {target[:200]}, which is gone", "", figures)


def _repeats(bullets: Sequence[tuple[SlotPath, Bullet]]) -> Iterator[NoteWarning]:
    def finding(
        kind: str, verb: str, later: tuple[SlotPath, Bullet], earlier: tuple[SlotPath, Bullet]
    ) -> NoteWarning:
        (place, bullet), (other, original) = later, earlier
        figures: dict[str, int | str] = {
            "line": bullet.line,
            "other_path": other.path,
            "other_line": original.line,
        }
        return NoteWarning(
            *place, kind, f"{verb} {other.path}:{original.line}: {shown(bullet, str)}", "", figures
        )

    first: dict[object, tuple[SlotPath, Bullet]] = {}
    for place, bullet in bullets:
        is_distinctive = bullet.text != bullet.fact or len(words_of(bullet.text)) >= _FEWEST_WORDS
        earlier = first.setdefault(bullet.fact if is_distinctive else (place, bullet.fact), (place, bullet))
        if earlier != (place, bullet):
            yield finding("duplicate", "equal to", (place, bullet), earlier)
    distinct = [entry for key, entry in first.items() if isinstance(key, str)]
    for at, other in nearly_equal([bullet.fact for _, bullet in distinct]):
        yield finding("similar", "nearly equal to", distinct[at], distinct[other])

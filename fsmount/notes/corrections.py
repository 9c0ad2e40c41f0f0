"""Finding the bullet that some words mean, and taking it out."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from fsmount.notes.bullets import Bullet, bullets_in, meaning_of
from fsmount.notes.facts import LONGEST_WORDS
from fsmount.notes.terms import STOP_WORDS, gist_of, likeness, spaced, words_of
from policy.errors import SlotfsError, UsageError
from policy.names import MEMORY_FILE
from policy.text import count, decode, printable

_CLOSE = 0.4
_MOST_CLOSE, _MOST_CANDIDATES, _LONGEST_SHOWN = 3, 10, 300
# An address, a number such as `3.11.2`, `12:30` or `1/2`, or a name such as `react-dom` or `can't`.
_COMPOUND = re.compile(
    r"\w{1,20}://[^\s)>]+|(?:[\w\x80-\U0010ffff]|(?<=[^\s.-])[.@:-](?=\w)|(?<=\d)[,/](?=\d)|'(?=t\b))+[+#]*"
)
_FARTHEST_NUMBER = 4
"""In words, from another of those given. In `Node 18 listens on port 22`, the 22 is not Node's."""

Mask = Callable[[str], str]


def lines_of(data: bytes) -> list[str]:
    """Bad bytes are escaped, so that lines which differ only in those stay apart."""
    return decode(data, "surrogateescape").split("\n")


def shown(bullet: Bullet, mask: Mask) -> str:
    text = mask(bullet.text)
    below = f" ({count(bullet.line_count, 'line')})" if bullet.line_count > 1 else ""
    return printable(f"- {text[:_LONGEST_SHOWN]}{'…' if len(text) > _LONGEST_SHOWN else ''}{below}")


class Correction(NamedTuple):
    changed: dict[str, bytes]
    """By path, what is left of each file that held the bullet."""
    path: str
    bullet: Bullet


class _Candidate(NamedTuple):
    path: str
    bullet: Bullet
    meaning: tuple[object, ...]
    """Alike for bullets that the context gives once."""


class NoSuchBullet(SlotfsError):
    pass


def without_bullet(files: Mapping[str, bytes], words: str, mask: Mask) -> Correction:
    """Take the one bullet that `words` mean out of the `files`. Raises SlotfsError, with the candidates."""
    if not words_of(words) or len(words) > LONGEST_WORDS:
        raise UsageError(f"Give some words of the bullet, in up to {LONGEST_WORDS:,} characters.")
    entries = _entries(files)
    holders = _named(entries, words, mask) or _holders(entries, words)
    if len({holder.meaning for holder in holders}) != 1:
        raise _not_one(list(files), entries, holders, words, mask)
    gone: dict[str, set[int]] = {}
    for path, bullet, meaning in entries:
        if meaning == holders[-1].meaning:
            gone.setdefault(path, set()).update(bullet.indices)
    changed = {path: _without_lines(files[path], lines) for path, lines in gone.items()}
    return Correction(changed, holders[-1].path, holders[-1].bullet)


def bullets_holding(files: Mapping[str, bytes], words: str, mask: Mask) -> list[tuple[str, str]]:
    """The last few that `words` may mean: the path of each, and how it is shown."""
    entries = _entries(files)
    holders = _named(entries, words, mask) or _holders(entries, words)
    return [(holder.path, shown(holder.bullet, mask)) for holder in holders[-_MOST_CLOSE:]]


def _entries(files: Mapping[str, bytes]) -> list[_Candidate]:
    texts = {path: lines_of(data) for path, data in files.items()}
    return [
        _Candidate(path, bullet, meaning_of(bullet, lines, path))
        for path, lines in texts.items()
        for bullet in bullets_in(lines)
    ]


def _without_lines(data: bytes, gone: set[int]) -> bytes:
    """It works on the bytes, so every other line stays exactly as it is."""
    lines = data.split(b"\n")
    kept = [line for at, line in enumerate(lines) if at not in gone] + [b""] * (len(lines) - 1 in gone)
    return b"\n".join(kept)


def _not_one(
    paths: Sequence[str], entries: Sequence[_Candidate], holders: Sequence[_Candidate], words: str, mask: Mask
) -> SlotfsError:
    where = printable(", ".join(paths) or MEMORY_FILE)
    if holders:
        cause = f"{count(len(holders), 'bullet')} in {where} hold those words. Give more, or a whole line:"
        candidates = holders[-_MOST_CANDIDATES:]
    else:
        by_bullet = {entry.bullet: entry for entry in entries}
        candidates = [by_bullet[bullet] for bullet in close_to(words, list(by_bullet), least=0.01)]
        cause = f"No bullet in {where} holds those words.{' The closest:' if candidates else ''}"
    lines = [shown(entry.bullet, mask) for entry in candidates]
    if len(paths) > 1 or len(set(lines)) < len(lines):
        lines = [line + _place(entry) for line, entry in zip(lines, candidates, strict=True)]
    error = SlotfsError if holders else NoSuchBullet
    return error(f"Nothing was changed. {cause}", [f"> {line}" for line in lines])


def _place(entry: _Candidate) -> str:
    return printable(f" [{entry.path}:{entry.bullet.line}]")


def _named(entries: Sequence[_Candidate], given: str, mask: Mask) -> list[_Candidate]:
    """Those that are the given line, as it is written or as a refusal has listed it."""
    line = " ".join(given.split()).removeprefix("> ")

    def is_named(entry: _Candidate) -> bool:
        # Without its date or marker, a short bullet's text may as well be meant as a part of a longer one.
        if not line.startswith(("- ", "* ", "+ ")):
            return line == entry.bullet.text and bool(entry.bullet.date)
        text = line[2:].removesuffix(_place(entry))
        return text in (entry.bullet.text, shown(entry.bullet, mask)[2:])

    return list(filter(is_named, entries))


def _holders(entries: Sequence[_Candidate], given: str) -> list[_Candidate]:
    """Those that have the words in a row, or else have them all. A bullet's date only narrows the choice."""
    wanted = _compounds(given)
    longest = max(re.findall("[a-z]+", " ".join(wanted)), key=len, default="")
    dates = {entry.bullet.date for entry in entries}
    in_a_row, apart = [], []
    words_by_date = {date: [word for word in wanted if word != date] for date in dates & {*wanted}}
    for entry in entries:
        if entry.bullet.text.isascii() and longest not in entry.bullet.text.lower():
            continue  # Splitting every bullet of a long note into words takes seconds.
        words = words_by_date.get(entry.bullet.date, wanted)
        held = _compounds(entry.bullet.fact)
        if STOP_WORDS.issuperset(words):
            continue
        if _positions(" ".join(words), held):
            in_a_row.append(entry)
        elif all(_is_held(word, words, held) for word in words):
            apart.append(entry)
    return in_a_row or apart


def _compounds(text: str) -> list[str]:
    """The words, each with those that are joined to it. A number keeps its signs."""
    found = _COMPOUND.findall(spaced(text.replace("\u2019", "'")))
    plain = (word if re.fullmatch(r"[\d.,:/-]+", word) else " ".join(words_of(word)) for word in found)
    return list(filter(None, plain))


def _positions(words: str, held: Sequence[str]) -> list[int]:
    """Where `words` stand in a row, and are whole compounds."""
    first, length = words.partition(" ")[0], words.count(" ") + 1
    return [
        at
        for at, compound in enumerate(held)
        if compound.startswith(first) and words in accumulate(held[at : at + length], "{} {}".format)
    ]


def _is_held(word: str, words: Sequence[str], held: Sequence[str]) -> bool:
    places = _positions(word, held)
    if not (places and word[0].isdigit() and any(not other[0].isdigit() for other in words)):
        return bool(places)
    others = [at for other in words if other != word for at in _positions(other, held)]
    return any(abs(place - other) <= _FARTHEST_NUMBER for place in places for other in others)


def close_to(fact: str, bullets: Sequence[Bullet], least: float = _CLOSE) -> list[Bullet]:
    """The closest first, and of equal ones the last."""
    gist = gist_of(fact)
    scored = [(likeness(gist, gist_of(b.fact)), b) for b in {b.fact: b for b in bullets}.values()]
    return [bullet for score, bullet in sorted(scored, reverse=True)[:_MOST_CLOSE] if score >= least]

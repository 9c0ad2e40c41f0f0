"""Finding the bullet that some words mean, taking it out, and telling which bullets are alike."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from policy.errors import SlotfsError, UsageError
from policy.names import MEMORY_FILE
from policy.notes.bullets import Bullet, bullets_in
from policy.notes.remember import LONGEST_WORDS
from policy.recall.terms import gist_of, words_of
from policy.text import count, printable

_CLOSE, _NEARLY_EQUAL = 0.4, 0.7
_MOST_CLOSE, _MOST_CANDIDATES, _LONGEST_SHOWN = 3, 10, 300
_MOST_COMPARED = 200

Mask = Callable[[str], str]


def lines_of(data: bytes) -> list[str]:
    """Joined by line feeds, they are the same bytes."""
    return data.decode(errors="surrogateescape").split("\n")


def shown(bullet: Bullet, mask: Mask) -> str:
    text = mask(bullet.text)
    below = f" ({count(bullet.length, 'line')})" if bullet.length > 1 else ""
    return printable(f"- {text[:_LONGEST_SHOWN]}{'…' if len(text) > _LONGEST_SHOWN else ''}{below}")


def without_bullet(data: bytes, words: str, mask: Mask) -> tuple[bytes, Bullet]:
    """Equal bullets are one, as in the context, and all go. Raises SlotfsError, with the candidates."""
    if not words_of(words) or len(words) > LONGEST_WORDS:
        raise UsageError(f"Give some words of the bullet, in up to {LONGEST_WORDS:,} characters.")
    lines = lines_of(data)
    bullets = list(bullets_in(lines))
    holders = _holders(bullets, words)
    if len(facts := {bullet.fact for bullet in holders}) != 1:
        cause = (
            f"{count(len(holders), 'bullet')} in {MEMORY_FILE} hold those words. Give more, or a whole line:"
            if holders
            else f"No bullet in {MEMORY_FILE} holds those words."
        )
        candidates = holders[-_MOST_CANDIDATES:] or close_to(words, bullets, least=0.01)
        lead = " The closest:" if candidates and not holders else ""
        raise SlotfsError(f"Nothing was changed. {cause}{lead}", [f"> {shown(b, mask)}" for b in candidates])
    doomed = {at for b in bullets if b.fact in facts for at in range(b.line - 1, b.line - 1 + b.length)}
    lines = [line for at, line in enumerate(lines) if at not in doomed] + [""] * (len(lines) - 1 in doomed)
    return "\n".join(lines).encode(errors="surrogateescape"), holders[-1]


def _holders(bullets: Sequence[Bullet], given: str) -> list[Bullet]:
    """Those that are the given line; or else have the words in a row; or else have them all."""

    def spaced(text: str) -> str:
        return f" {' '.join(words_of(text))} "

    line = " ".join(given.split()).removeprefix("> ")
    # Without its date or marker, a short bullet's text may as well be meant as a part of a longer one.
    same = [b for b in bullets if line == f"- {b.text}" or (line == b.text and b.text != b.fact)]
    parts, texts = [spaced(part) for part in set(given.split()) if words_of(part)], {}
    for bullet in bullets:
        if all(part in (text := spaced(bullet.text)) for part in parts):
            texts[bullet] = text
    return same or [bullet for bullet in texts if spaced(given) in texts[bullet]] or list(texts)


def _likeness(one: frozenset[str], other: frozenset[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def close_to(fact: str, bullets: Sequence[Bullet], least: float = _CLOSE) -> list[Bullet]:
    """The closest first, and of equal ones the last."""
    gist = gist_of(fact)
    scored = [(_likeness(gist, gist_of(b.fact)), b) for b in {b.fact: b for b in bullets}.values()]
    return [bullet for score, bullet in sorted(scored, reverse=True)[:_MOST_CLOSE] if score >= least]


def nearly_equal(facts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The index of each fact that is much like an earlier one, with that one's.

    Two such facts share one of their rarest words, so only those are looked up.
    """
    gists = [gist_of(fact) for fact in facts]
    frequency = Counter(word for gist in gists for word in gist)
    earlier: dict[str, list[int]] = defaultdict(list)
    for at, gist in enumerate(gists):
        spare = len(gist) - math.ceil(len(gist) * _NEARLY_EQUAL / (2 - _NEARLY_EQUAL))
        rarest = sorted(gist, key=lambda word: (frequency[word], word))[: spare + 1]
        others = {other for word in rarest for other in earlier[word][-_MOST_COMPARED:]}
        score, best = max(((_likeness(gist, gists[other]), other) for other in others), default=(0, 0))
        if score >= _NEARLY_EQUAL:
            yield at, best
        for word in rarest:
            earlier[word].append(at)

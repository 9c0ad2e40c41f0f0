"""Which bullets say what an earlier one has said.

Bullets that differ by a swapped word, a number, a name or a negation are two facts, however alike they look.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from fsmount.notes.bullets import Bullet
from fsmount.notes.terms import english_stems, gist_of, words_of

# An undated bullet as short as "- none" belongs to its place.
_FEWEST_WORDS = 3
# A task, a field, a definition or a bare link. Templates and indexes repeat these on purpose.
_NO_STATEMENT = re.compile(
    r"\[.\] |(?:TODO|DOING|DONE|LATER|NOW|WAITING) |#+ |\{\{|[\w-]+:: |[\w* ]{1,24}:\** \S+(?: \S+)?$|.*:\**$"
    r"|`[^`]*`(?::| [{(])|(?:!?\[[^\]]*\](?:\]|\([^)]*\))\W*|\w+://\S+)$"
)
_DECISIVE = frozenset(
    """no not never without only except unless non t before after all some if when while both might should
    must can could was were will would""".split()  # noqa: SIM905
)
_ORDERING = frozenset("not than over instead then before after to from into".split())  # noqa: SIM905
_PLAIN_WORD = re.compile(r"(?:^[A-Z]|(?<= ))[a-z]+(?=[.,;!]?(?: |$))|(?<!\S)[^\x00-\x7f\dA-Z]+(?!\S)")
_WORDS_PER_EXTRA, _LONGEST_WITH_TWO = 3, 24


def is_statement(bullet: Bullet) -> bool:
    """Whether it says something by itself, wherever it stands."""
    if bullet.date:
        return True
    is_plain = not (bullet.is_nested or _NO_STATEMENT.match(bullet.text))
    return is_plain and len(words_of(bullet.text)) >= _FEWEST_WORDS


def nearly_equal(facts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The index of each fact that rewords an earlier one, give or take two plain words, with that one's.

    Each fact is looked up without each such word or pair, so the time is linear.
    """
    gists = [gist_of(fact) | _DECISIVE.intersection(words_of(fact)) for fact in facts]
    sums = [sum(map(hash, gist)) for gist in gists]
    first = {total: at for at, total in reversed(list(enumerate(sums)))}
    earliest: dict[int, int] = {}
    for at, (fact, gist) in enumerate(zip(facts, gists, strict=True)):
        plain = list(map(hash, gist & gist_of(" ".join(_PLAIN_WORD.findall(fact))) - _DECISIVE))
        most = min((len(gist) - 1) // _WORDS_PER_EXTRA, 2 if len(gist) <= _LONGEST_WITH_TWO else 1)
        for extra in (extra for size in range(most + 1) for extra in combinations(plain, size)):
            other = first.get(sums[at] - sum(extra), at)
            if other != at and _agree(facts[other], fact):
                earlier, later = sorted((at, other))
                earliest[later] = min(earliest.get(later, earlier), earlier)
    return iter(sorted(earliest.items()))


def _agree(short: str, long: str) -> bool:
    """Whether order and figures agree: `A before B` is not `B before A`, `1.2` not `2.1`, `-f` not `f`."""
    figures = [re.findall(r"`[^`]*`|(?<!\S)-+\w+|\d+|[<>=]+", fact) for fact in (short, long)]
    words = [words_of(fact) for fact in (short, long)]
    shared = gist_of(short) & gist_of(long)
    orders = [[stem for stem in english_stems(each) if stem in shared] for each in words]
    may_reorder = gist_of(long) == shared and _ORDERING.isdisjoint(words[0] + words[1])
    return figures[0] == figures[1] and (orders[0] == orders[1] or may_reorder)

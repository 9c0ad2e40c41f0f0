from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy.errors import SlotfsError
from policy.notes.corrections import nearly_equal, without_bullet

LINES = [
    "\ufeff- (2026-01-01) Use npm\r\n",
    "- (2026-01-02) Use npm for CI\n",
    "* Use pnpm at the Café,\n  in the évening\n",
    "```\n- fenced sample\n```\n",
    "- (2026-01-03) 部署前备份数据库\n",
    "- (2026-01-04) Use  npm for CI\n",
    "```npm ci``` is inline code\n",
    "- In C#, दिल\n  - a part of that\n",
    "- last \udcff line",
]
NOTE = "".join(LINES).encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("words", "gone"),
    [
        ("(2026-01-01) Use npm", [0]),
        ("ci NPM", [1, 5]),
        ("cafe evening", [2]),
        ("pnpm", [2]),
        ("数据库", [4]),
        ("c#", [7]),
        ("last", [8]),
    ],
)
def test_the_one_bullet_goes_and_every_other_byte_stays(words, gone):
    rest = "".join(line for at, line in enumerate(LINES) if at not in gone)
    assert without_bullet(NOTE, words, str)[0] == rest.encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("words", "listed"), [("Use npm", 3), ("fenced", 0), ("last word", 1), ("!", 0), ("C++", 0), ("दाल", 0)]
)
def test_with_none_or_several_the_candidates_are_listed(words, listed):
    with pytest.raises(SlotfsError) as caught:
        without_bullet(NOTE, words, str)
    assert len(caught.value.listing) == listed


@given(st.lists(st.sets(st.sampled_from("bcefghjk"), min_size=1), max_size=12))
def test_no_nearly_equal_pair_is_missed(facts):
    pairs = combinations(enumerate(facts), 2)
    wanted = {at for (_, one), (at, other) in pairs if 20 * len(one & other) >= 7 * (len(one) + len(other))}
    assert {at for at, _ in nearly_equal([" ".join(fact) for fact in facts])} == wanted

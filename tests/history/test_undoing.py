import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsmount.history.plans import CannotUndo
from fsmount.history.weave import take_back


def undone(before, after, now, path="a.md"):
    texts = (text.replace(" ", "\n").encode() for text in (before, after, now))
    return take_back(path, *texts)[0].decode().replace("\n", " ")


@pytest.mark.parametrize(
    ("before", "after", "now", "result"),
    [
        ("a b c d e ", "X b c d e ", "X b c d Y ", "a b c d Y "),
        ("a b ", "a X", "a X later ", "a b later "),
        ("a b ", "a X ", "a X later ", "a b later "),
        ("a b c ", "a X c ", "a X later c ", "a b later c "),
        ("a", "a bad ", "a bad later ", "a later "),
        ("a ", "a bad ", "A bad later ", "A later "),
        ("m ", "m bad1 bad2 ", "bad2 later m bad1 ", "later m "),
        ("same ", "same same ", "top same same ", "top same "),
        ("a\r ", "a\r bad\r ", "A bad later ", "A later "),
        ("", "bad ", "title bad later ", "title later "),
        ("a b ", "", "later ", "a b later "),
        ("a b ", "a ", "a b later ", "a b later "),
        ("======= a b ", "======= X b ", "======= X later b ", "======= a later b "),
    ],
)
def test_what_others_did_stays(before, after, now, result):
    assert undone(before, after, now) == result


@pytest.mark.parametrize(
    ("before", "after", "now", "path"),
    [
        ("a ", "b ", "c ", "a.md"),
        ("{} ", "", "[] ", "a.json"),
        ("", "{ 1 } ", "{ 2 } ", "a.json"),
    ],
)
def test_what_cannot_be_untangled_is_refused(before, after, now, path):
    with pytest.raises(CannotUndo):
        undone(before, after, now, path)


@given(st.integers(0, 5), st.integers(1, 4), st.data())
def test_appended_lines_can_always_be_taken_out(old, added, data):
    before, bad = [f"old{n} " for n in range(old)], [f"bad{n} " for n in range(added)]
    kept = [line for line in before if data.draw(st.booleans())]
    now = data.draw(st.permutations([*kept, *bad, "new0 ", "new1 "]))
    assert undone("".join(before), "".join(before + bad), "".join(now)) == "".join(
        line for line in now if line not in bad
    )

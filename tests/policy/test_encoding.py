import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy.errors import Refusal
from policy.notes.encoding import first_bad_line, legible, refuse_mixing, whole_characters


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "shift_jis", "cp1251"])
def test_no_garbage_is_given_and_nothing_is_added(encoding):
    data = "Ищи\r\nлыжи\r\n".encode(encoding)
    notice = legible(data).decode().partition("\n")[0]
    assert "not UTF-8" in notice
    assert legible(data).decode().strip() == notice
    with pytest.raises(Refusal, match="save it as UTF-8"):
        refuse_mixing("a.md", data, len(data))


def test_the_other_lines_stay_where_they_are():
    data = "one é\n".encode() + b"caf\xe9\nth\xe9\nfour"
    assert first_bad_line(data) == 2
    assert legible(data, with_notices=False) == "one é\n\n\nfour".encode()


@given(st.text("aé語🍞\n"), st.integers(0, 20), st.integers(0, 20))
def test_a_cut_through_a_character_is_no_fault(text, offset, size):
    data = text.encode()
    part = whole_characters(data[offset : offset + size], offset, len(data))
    assert part.decode() in text
    assert len(part) >= len(data[offset : offset + size]) - 6


def test_bad_lines_in_a_row_share_one_notice():
    lines = legible(b"caf\xe9\n\nth\xe9\nfour\n\xe9").decode().split("\n")
    assert [line[:9] for line in lines] == ["[text tha", "", "", "four", "[text tha"]

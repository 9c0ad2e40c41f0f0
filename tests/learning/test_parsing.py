import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsmount.learning.proposals import Proposal, Submission, addition, parse_proposal
from fsmount.learning.retro import read_answer, render_prompt
from policy.callers import Author, Run
from policy.errors import Refusal, SlotfsError

VALUES = (
    st.text()
    | st.none()
    | st.integers()
    | st.lists(st.text())
    | st.sampled_from(["deploy", "a\n# b", "\ud800"])
)
FIELDS = st.dictionaries(st.sampled_from([*Proposal._fields, "other"]), VALUES)
INPUTS = st.binary() | st.text().map(str.encode) | FIELDS.map(lambda fields: json.dumps(fields).encode())


@given(INPUTS, st.none() | st.text().map(lambda text: text.replace("\0", "").encode()))
def test_any_input_is_refused_or_becomes_one_bullet_once(data, present):
    with contextlib.suppress(SlotfsError):
        read_answer(data)
    try:
        submission = Submission("id", "shared/a", Author("agent", "m", "r1"), 0, parse_proposal(data))
    except Refusal:
        return
    added = addition(submission, present or b"")
    assert [line[:15] for line in added.decode().splitlines() if line and line[0] != " "] == [
        "- (1970-01-01) "
    ]
    assert addition(submission, (present or b"") + addition(submission, present)) == b""


@pytest.mark.parametrize("name", ["", "..", "a/b", ".hidden", "-rf", "a b", "é", "x" * 65])
def test_a_skill_name_is_one_plain_name(name):
    with pytest.raises(Refusal):
        parse_proposal(json.dumps({"skill_name": name, "skill_edit": "x"}).encode())


def test_nesting_is_refused():
    with pytest.raises(Refusal, match="JSON"):
        parse_proposal(b'{"lesson": ' + b"[" * 10_000)


@given(st.text(), st.lists(st.text(), max_size=3), st.text())
def test_no_text_makes_a_heading_of_the_prompt(outcome, diffs, lessons):
    prompt = render_prompt(
        Run("m", "r"), f"{outcome}\n# x", diffs, f"\r## {lessons}", [lessons], has_scratchpad=True
    )
    assert sum(line.startswith("#") for line in prompt.splitlines()) == 6


def test_a_code_fence_is_no_part_of_a_proposal():
    assert parse_proposal(b'\xef\xbb\xbf```json\r\n{"lesson": "x"}\r\n```\r\n') == Proposal("x")

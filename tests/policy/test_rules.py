import json
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy.access.links import stays_inside
from policy.access.patterns import Protection
from policy.callers import Run
from policy.names import outermost
from policy.runs.expiry import Record, format_record, parse_record
from policy.text import printable
from policy.units import DAY


@pytest.mark.parametrize(
    ("path", "target", "inside"),
    [
        ("l", "a/b", True),
        ("a/b/l", "../../c", True),
        ("a/l", "./.././c/", True),
        ("a/l", "../../c", False),
        ("a/l", "b/../c", False),
        ("l", "/pad/r1/x", True),
        ("l", "/pad/r10/x", False),
        ("a/l", "/pad/r1/../r2", False),
    ],
)
def test_links(path, target, inside):
    assert stays_inside(path, target, ["/pad/r1"]) == inside


@given(st.integers(0, 3), st.lists(st.sampled_from(["..", ".", "", "a"]), min_size=1))
def test_a_link_that_stays_inside_does(depth, parts):
    target = "/".join(parts)
    if stays_inside("d/" * depth + "link", target):
        assert posixpath.normpath("/x/slot/" + "d/" * depth + target).startswith("/x/slot")


@pytest.mark.parametrize(
    ("path", "is_folder", "protected"),
    [
        ("lessons.md", False, True),
        ("lessons.md", True, True),
        ("sub/lessons.md", False, False),
        ("skills", False, True),
        ("skills/a\nb", False, True),
        ("deep/.claude/settings.json", False, True),
        ("deep/.factory", True, True),
        ("deep/charter.md", False, True),
        ("docs/rules/a", False, True),
        ("docs", True, False),
        ("docs", False, True),
        ("memory.md", False, False),
    ],
)
def test_protected_paths(path, is_folder, protected):
    protection = Protection(("charter.md", "docs/rules/**", "!lessons.md"), memory=True)
    assert protection.covers(path, is_folder) == protected


@pytest.mark.parametrize("fraction", ["", ".5", ".123456789"])
def test_a_record_expires_by_its_own_days(fraction):
    record = parse_record(
        json.dumps({"created_at": f"1970-01-02T00:00:00{fraction}Z", "cleanup_days": 3}).encode()
    )
    assert not record.has_expired(4 * DAY - 1)
    assert record.has_expired(4 * DAY + 1)


def test_our_own_record_lasts_seven_days():
    assert parse_record(format_record(Run("m", "r"), Record(100.5))).expires == 100.5 + 7 * DAY


JSON = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers())


@given(
    st.binary()
    | st.builds(
        lambda at, days: json.dumps({"created_at": at, "cleanup_days": days}).encode(),
        JSON | st.just("0001-01-01T00:00:00+05:00") | st.just("2026-01-01T00:00:00Z"),
        JSON | st.just(10**400),
    )
)
def test_any_record_is_read_or_left_alone(data):
    record = parse_record(data)
    assert record is None or record.expires is None or record.expires >= record.started


@given(st.text(st.characters()))
def test_printable_text_is_one_harmless_line(text):
    shown = printable(text)
    assert len(shown.encode().decode().splitlines()) <= 1
    assert not set(shown) & set("\x1b\x9b\r\x07\u202e")


def test_only_the_outermost_of_nested_paths_are_walked():
    assert outermost(["a/b/c", "a.md", "a", "a/b", "ab/c", "a-b"]) == ["a-b", "a.md", "a", "ab/c"]
    assert outermost(["a", ""]) == [""]

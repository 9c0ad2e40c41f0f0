"""The line merge, and the names on a branch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy.addresses import Address
from policy.branches import address_on, branch_for, names_for, path_of, without_password
from policy.notes.merging import merge, partly_changed

X, Y = "- (2026-01-01) x", "- (2026-01-02) y"


def text(lines):
    return lines.replace("|", "\n").encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a|", "a|b|", "a|c|", "a|c|b|"),
        ("a|b|", "a|", "a|b|c|", "a|c|"),
        ("a", "a|b", "a|c", "a|c|b"),
        ("a|b|", "a|B|", "a|b|c|", "a|B|c|"),
        ("a|b|c|", "b|c|a|", "b|c|", "b|c|"),
        ("a|b|c|d|", "b|c|d|a|", "b|c|a|d|", "b|c|a|d|"),
        ("a|b|", "\ufeffa\r|b\r|", "b|c|", "\ufeffb\r|c|"),
        ("a|b|", f"{X}|a|b|", f"a|b|{X}|{Y}|", f"{X}|a|b|{Y}|"),
        ("", "- a|- same|", "- b|- c|- same|", "- b|- c|- a|- same|"),
        ("", "# T||one|two|three|", "# T||four|five|six|", "# T||four|five|six|one|two|three|"),
        ("a|", "a|```sh|x|```|", "a|```sh|y|```|", "a|```sh|y|```|```sh|x|```|"),
        ("a|", "a|- x|  - done|", "a|- y|  - done|", "a|- y|  - done|- x|  - done|"),
    ],
)
def test_both_sides_changes_are_made(base, ours, theirs, merged):
    assert merge(text(base), text(ours), text(theirs)) == (text(merged), [])


def test_two_rewrites_of_a_line_are_both_kept_and_named():
    found = merge(text("port 1|z|"), text("port 2|z|other|"), text("z|port 3|"))
    assert found.text == text("port 2|z|port 3|other|")
    assert found.conflicts == [(b"port 2", b"port 3")]


def _side(prefix):
    return st.lists(
        st.sampled_from([*(f"base{n}" for n in range(6)), f"{prefix}1", f"{prefix}2"]), unique=True
    )


@given(_side("ours"), _side("theirs"))
def test_in_any_order_a_line_is_there_once_unless_a_side_has_taken_it_out(ours, theirs):
    base = [f"base{n}" for n in range(6)]
    merged = merge(*("\n".join(side).encode() for side in (base, ours, theirs))).text.decode().split()
    assert sorted(merged) == sorted({*ours} & {*theirs} | {*ours, *theirs} - {*base})


def test_a_change_can_be_made_in_parts():
    assert partly_changed(text("a|b|c|"), text("x|c|y|"), {b"a", b"y"}.__contains__) == text("b|c|y|")


def test_no_two_names_differ_only_in_case_or_normal_form():
    paths = [
        "MEMORY.md",
        "Memory.md",
        "memory.md",
        "é.md",
        "e\u0301.md",
        "case-2~a",
        "Docs",
        "docs/a",
        "README",
    ]
    names = names_for(paths, ["readme"])
    assert [path_of(names[path]) for path in paths] == paths
    assert [path for path in paths if names[path] == path] == ["memory.md", "e\u0301.md", "docs/a"]
    assert names["MEMORY.md"].lower() != names["Memory.md"].lower()


def test_any_address_gives_a_branch():
    branch = branch_for(Address("shared/a b~é.lock"), "slotfs/", [])
    assert branch == "slotfs/shared/a%20b%7Eé%2Elock"
    assert address_on(branch) == "shared/a b~é.lock"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@example.com/a", "https://example.com/a"),
        ("https://token@example.com/a", "https://example.com/a"),
        ("ssh://git@example.com:22/a", "ssh://git@example.com:22/a"),
    ],
)
def test_no_password_is_shown(url, shown):
    assert without_password(url) == shown

import os

import pytest

from fsmount.automemory import folder
from policy.notes.auto_memory import base_of, reconciled


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "both"),
    [
        (b"a\n", b"a\n", None, None),
        (b"a\n", None, b"a\n", None),
        (b"a\n", None, b"a\nb\n", b"a\nb\n"),
        (b"a\n", b"b\n", None, b"b\n"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"a\nb\n", b"A\nb\n"),
        (b"a\nb\nc", b"b\nc\nd", b"b\nC", b"b\nC\nd"),
        (None, b"# Notes\n- ours\n", b"# Notes\n- theirs\n", b"# Notes\n- theirs\n- ours\n"),
    ],
)
def test_each_sides_edit_is_kept_once(base, ours, theirs, both):
    assert reconciled(base and base_of(base), ours, theirs) == both
    assert reconciled(base and base_of(base), both, theirs) == both  # After a kill between the two writes.


def test_a_note_that_an_editor_has_saved_for_windows_is_joined_like_any():
    ours = b"\xef\xbb\xbfa\r\nB\r\nc\r\n"
    both = reconciled(base_of(b"\xef\xbb\xbfa\r\nb\r\nc\r\n"), ours, b"a\nb\nc\nd\n")
    assert both.decode("utf-8-sig").split() == ["a", "B", "c", "d"]


def test_front_matter_that_both_have_changed_has_each_key_once():
    note = "---\nname: go\nmetadata:\n  modified: {}\n---\n{}\nkept\n{}\n"
    base, ours, theirs = (note.format(*words).encode() for words in ("1ab", "2Ab", "3aB"))
    both = reconciled(base_of(base), ours, theirs).decode()
    assert both == "---\nname: go\nmetadata:\n  modified: 3\n#   modified: 2\n---\nA\nkept\nB\n"


@pytest.mark.parametrize("is_after", [False, True], ids=["just before", "just after"])
@pytest.mark.parametrize(
    ("mode", "written", "new", "both"),
    [
        ("ab", b"- theirs\n", b"- a\n- ours\n", b"- a\n- theirs\n- ours\n"),
        ("wb", b"- theirs\n", b"- a\n- ours\n", b"- theirs\n- ours\n"),
        ("ab", b"- theirs\n", None, b"- a\n- theirs\n"),
    ],
)
def test_what_the_program_writes_as_its_note_is_replaced_is_kept(
    tmp_path, monkeypatch, is_after, mode, written, new, both
):
    (note := tmp_path / "a.md").write_bytes(b"- a\n")
    call = "rename" if new else "unlink"
    real = getattr(os, call)

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        with note.open(mode, buffering=0) as file:
            file.write(b"" if is_after else written)
            real(*arguments, **options)
            file.write(written if is_after else b"")

    monkeypatch.setattr(os, call, overtaken)
    assert folder.write_notes(str(tmp_path), {"a.md": (b"- a\n", new)}) == {}
    assert (note.read_bytes(), os.listdir(tmp_path)) == (both, ["a.md"])

"""Planning an undo or a restore, from a history that is written down here."""

import pytest

from fsmount.history.plans import CannotUndo
from fsmount.history.restoring import plan_restore
from fsmount.history.steps import Trail
from fsmount.history.undoing import plan_undo
from policy.addresses import Address, SlotPath
from policy.callers import OWNER, Author
from policy.edits import Kind, State
from policy.versions import Action, Version

SLOT = Address("shared/notes")
A, B = Author("agent", "m", "a"), Author("agent", "m", "b")


class Story:
    def __init__(self):
        self.versions, self.states, self.now, self.time, self.fetches = [], {}, {}, 0.0, 0

    def add(self, author, action, path, data=None, other=None):
        number, state = (
            len(self.versions) + 1,
            None if data is None else State(Kind.FILE, 0o644, data.encode()),
        )
        size, content = len(data or ""), state and number
        kind = state and state.kind
        self.versions.append(
            Version(
                number, SLOT, path, self.time, author, Action(action), kind, 0o644, size, content, None, other
            )
        )
        self.states[number] = self.now[path] = state

    def append(self, author, path, text):
        self.add(author, "append", path, self.now[path].data.decode() + text)

    def move(self, author, old, new):
        data = self.now[old].data.decode()
        self.add(author, "move-out", old, other=new)
        self.add(author, "move-in", new, data, other=old)

    def state(self, version):
        self.fetches += 1
        return version and self.states[version.id]

    def present(self, place):
        if place.path == "unreachable":
            raise CannotUndo("it cannot be reached")
        return self.now.get(place.path)

    def undo(self, author):
        self.plan = plan_undo(Trail(author, self.versions, {}), self)
        return {change.place.path: change.new and change.new.data.decode() for change in self.plan.changes}

    def restore(self):
        self.plan = plan_restore(SlotPath(SLOT), self.versions, None, self)
        return sorted(change.place.path for change in self.plan.changes)


@pytest.fixture
def story():
    return Story()


def test_one_path_out_of_reach_is_refused_and_the_rest_go_on(story):
    for path in ("a", "unreachable", "z"):
        story.add(A, "create", path, "new")
    assert story.undo(A) == {"a": None, "z": None}
    assert story.plan.refused == {(SLOT, "unreachable"): "it cannot be reached"}


@pytest.mark.parametrize("edited", [False, True])
def test_appends_in_turns_cost_one_reading(story, edited):
    story.add(OWNER, "create", "log", "start\n")
    for turn in range(200):
        story.append(A, "log", f"a{turn % 3}\n")
        story.append(B, "log", f"b{turn}\n")
    if edited:
        story.add(OWNER, "write", "log", story.now["log"].data.decode().replace("start", "edited"))
    theirs = "".join(f"b{turn}\n" for turn in range(200))
    assert story.undo(A) == {"log": ("edited\n" if edited else "start\n") + theirs}
    assert story.fetches == 1 + edited


def test_a_line_break_that_parts_two_other_lines_stays(story):
    story.add(OWNER, "create", "n.md", "unended")
    for author, text in ((A, "\na1\n"), (B, "b\n"), (A, "a2\n")):
        story.append(author, "n.md", text)
    assert story.undo(A) == {"n.md": "unended\nb\n"}


@pytest.mark.parametrize("name", ["plain", "#42.md", "4913", "a~"])
def test_undo_follows_a_rename_to_any_name(story, name):
    story.add(A, "create", "a", "new")
    story.move(OWNER, "a", name)
    assert story.undo(A) == {name: None}


def test_a_rename_that_was_undone_is_not_followed(story):
    story.add(OWNER, "create", "a", "one\n")
    story.append(A, "a", "two\n")
    story.move(B, "a", "b")
    undo = Author("owner", None, "undo-1", B.name)
    story.add(undo, "delete", "b")
    story.add(undo, "create", "a", "one\ntwo\n")
    assert story.undo(A) == {"a": "one\n"}


@pytest.mark.parametrize("undo", ["stands", "was taken back", "came before"])
def test_what_an_undone_run_wrote_does_not_come_back_with_another_undo(story, undo):
    story.add(OWNER, "create", "a.md", "one\n")
    story.append(A, "a.md", "poison\n")
    first = Author("owner", None, "undo-1", A.name)
    if undo == "came before":
        story.add(first, "write", "a.md", "one\n")
        story.append(OWNER, "a.md", "poison\n")
    story.add(B, "delete", "a.md")
    if undo != "came before":
        story.add(first, "found", "a.md")
    if undo == "was taken back":
        story.add(Author("owner", None, "undo-2", first.name), "found", "a.md")
    assert story.undo(B) == {"a.md": "one\n" if undo == "stands" else "one\npoison\n"}


def test_a_file_moved_aside_for_a_save_is_still_at_its_name(story):
    story.add(OWNER, "create", "a.md", "one\n")
    story.append(A, "a.md", "two\n")
    story.move(OWNER, "a.md", "a.bak")
    story.add(OWNER, "create", "a.md", "one\ntwo\nthree\n")
    story.add(OWNER, "delete", "a.bak")
    assert story.undo(A) == {"a.md": "one\nthree\n"}


def test_restore_takes_one_whole_removal_and_counts_the_earlier_ones(story):
    for path in ("old", "a", "#42.md", "c", "d", "memory.md"):
        story.add(OWNER, "create", path, "text")
    story.add(OWNER, "delete", "old")
    story.time += 60
    story.add(A, "delete", "a")
    story.append(B, "memory.md", "meanwhile")
    story.add(B, "delete", "c")
    story.add(A, "delete", "#42.md")
    story.add(A, "create", "unrelated", "text")
    story.add(A, "delete", "d")
    assert story.restore() == ["#42.md", "a", "c", "d"]
    assert "1 other path" in story.plan.notices[SlotPath(SLOT)]


def test_an_editors_clearing_up_does_not_hide_the_removal_before_it(story):
    story.add(OWNER, "create", "a", "text")
    story.add(OWNER, "delete", "a")
    story.time += 60
    story.add(OWNER, "create", "4913", "")
    story.add(OWNER, "delete", "4913")
    assert story.restore() == ["4913", "a"]


def test_the_undo_of_a_namesake_in_another_mission_does_not_count(story):
    namesake = A._replace(mission="other")
    story.add(OWNER, "create", "a.md", "one\n")
    story.append(A, "a.md", "two\n")
    story.append(namesake, "a.md", "three\n")
    story.add(Author("owner", None, "undo-1", namesake.name), "write", "a.md", "one\ntwo\n")
    assert story.undo(A) == {"a.md": "one\n"}

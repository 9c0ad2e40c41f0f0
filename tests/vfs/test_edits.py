"""`apply`: all or none, beside other writers and across a kill at each step."""

import contextlib
import itertools
import os
import subprocess
import sys

import pytest
import trio

from backends import syscalls
from fsmount.vfs.slots import service
from policy.callers import Author, Run, agent
from policy.edits import Append, Edit, Kind, Outdated, State
from tests.support.history import snapshot
from tests.support.site import refused
from tests.vfs.layer import Layer

A = agent(2, Run("default", "a"), sandboxed=True)
FOLDER = State(Kind.FOLDER, 0o755)


def file(text, mode=0o644):
    return State(Kind.FILE, mode, text.encode())


EDITS = [
    Edit("replaced.md", file("one\ntwo\n"), file("two\n")),
    Edit("held.md", file("one\ntwo\nthree\n"), file("three\n")),
    Edit("grown.md", file("one\n"), file("zero\none\n", 0o600)),
    Edit("old/gone.md", file("gone\n"), None),
    Edit("old", FOLDER, State(Kind.LINK, 0o777, b"new")),
    Edit("new/deep/made.md", None, file("made\n")),
]


def fill(folder):
    (folder / "old").mkdir(0o755)
    for path, old, _, _ in EDITS:
        if old and old.text:
            (folder / path).write_bytes(old.text)
            (folder / path).chmod(0o644)


async def edit_beside_appenders(layer):
    appending = os.O_WRONLY | os.O_APPEND
    async with (
        layer.opened(layer.owner, "held.md", appending),
        layer.opened(layer.owner, "grown.md", appending),
    ):
        await service.apply(layer.notes, A, EDITS)


def die_at_step(home, steps):
    """In a child, which ends without any cleaning up just before its next system call of note."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    try:
        layer, counter = Layer(home), itertools.count()
        names = (
            "mkdir",
            "rmdir",
            "unlink",
            "rename",
            "replace",
            "symlink",
            "chmod",
            "pwrite",
            "ftruncate",
            "fsync",
        )
        for module, name in [*((os, name) for name in names), (syscalls, "append")]:

            def call(*arguments, real=getattr(module, name), **keywords):  # noqa: B008
                return os._exit(9) if next(counter) == steps else real(*arguments, **keywords)

            setattr(module, name, call)
        trio.run(edit_beside_appenders, layer)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_kill_at_any_step_leaves_all_or_none(tmp_path):
    outcomes = []
    for steps in itertools.count():
        (home := tmp_path / str(steps)).mkdir(0o700)
        (folder := home / "memories/shared/notes").mkdir(parents=True)
        fill(folder)
        before, was_killed = snapshot(folder), die_at_step(home, steps)
        with contextlib.closing(Layer(home)) as layer:

            async def recover():
                await layer.slots.recover_edits()
                return await layer.versions()

            versions = trio.run(recover)
        outcomes.append(None if snapshot(folder) == before else snapshot(folder))
        assert list(home.glob(".slotfs/edits/*.json")) == []
        if outcomes[-1]:
            assert {data for run, _, data in versions if run == "a"} >= {b"two\n", b"three\n", b"made\n"}
            assert {data for _, _, data in versions} >= {edit.old.data for edit in EDITS if edit.old}
        if not was_killed:
            break
    first = outcomes.index(after := outcomes[-1])
    assert 5 < first < len(outcomes) - 10
    assert outcomes == [None] * first + [after] * (len(outcomes) - first)
    assert {path: data for path, (data, _) in after.items() if data} == {
        "replaced.md": b"two\n",
        "held.md": b"three\n",
        "grown.md": b"zero\none\n",
        "old": "new",
        "new/deep/made.md": b"made\n",
    }


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("written", [2, 4, 6])
def test_a_kill_in_the_middle_of_an_overwrite_is_made_good(tmp_path, monkeypatch, written):
    def torn(fd, data, offset, real=os.pwrite):
        if data.startswith(b"zero"):
            real(fd, data[:written], offset)
            os._exit(9)
        return real(fd, data, offset)

    (folder := tmp_path / "memories/shared/notes").mkdir(parents=True)
    fill(folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", torn)
        assert die_at_step(tmp_path, None)
    with contextlib.closing(Layer(tmp_path)) as layer:
        trio.run(layer.slots.recover_edits)
    assert (folder / "grown.md").read_bytes() == b"zero\none\n"


@pytest.mark.parametrize(
    ("spoiler", "error"),
    [
        (Edit("lessons.md", None, file("x")), "EACCES"),
        (Edit("z.md", file("never"), None), "ESTALE"),
        (Edit("replaced.md/below", None, file("x")), "ENOTDIR"),
        (Edit("../out", None, file("x")), "EINVAL"),
        (Edit(".slot/x", None, file("x")), "EPERM"),
        (Edit("link", None, State(Kind.LINK, 0o777, b"/etc")), "EPERM"),
    ],
)
async def test_one_refusal_stops_all(layer, spoiler, error):
    fill(layer.folder)
    before = snapshot(layer.folder)
    with refused(error):
        await service.apply(layer.notes, A, [*EDITS, spoiler])
    assert snapshot(layer.folder) == before


async def test_what_was_appended_meanwhile_stays_and_a_rewrite_is_refused(layer):
    note = layer.folder / "n.md"
    note.write_text("one\ntwo\nlater\n")
    await service.apply(layer.notes, A, [Edit("n.md", file("one\ntwo\n"), file("two"))])
    assert note.read_text() == "two\nlater\n"
    await service.apply(layer.notes, A, [Edit("n.md", file("two\n"), None)])
    assert note.read_text() == "later\n"
    with pytest.raises(Outdated):
        await service.apply(layer.notes, A, [Edit("n.md", file("two\n"), None)])


async def test_a_reader_keeps_the_text_that_it_opened(layer):
    await layer.write(layer.owner, "n.md", b"one\ntwo\n")
    async with layer.opened(A, "n.md", os.O_RDONLY) as reader:
        await service.apply(layer.notes, layer.owner, [Edit("n.md", file("one\ntwo\n"), file("two\n"))])
        assert (await reader.read(0, 100), await layer.read(A, "n.md")) == (b"one\ntwo\n", b"two\n")


async def test_the_stale_guard_covers_an_edit(layer):
    await layer.write(layer.owner, "n.md", b"one\n")
    await layer.read(A, "n.md")
    await service.apply(layer.notes, A._replace(author=Author("owner"), run=None), Append("n.md", b"two\n"))
    with refused("ESTALE"):
        await service.apply(layer.notes, A, [Edit("n.md", State(Kind.FILE, 0o644), file("mine"))])


APPENDER = """
import select, sys, time
held, sent = open(sys.argv[1], "ab", 0) if sys.argv[2] == "held" else None, 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.02 if held else 0)[0]:
    file = held or open(sys.argv[1], "ab", 0)
    file.write(b"- added%d\\n" % (sent := sent + 1))
    del file
print(sent)
"""


@pytest.mark.parametrize("how", ["anew each time", "held"])
async def test_no_append_made_in_the_store_is_lost(layer, how):
    (note := layer.folder / "n.md").write_text("".join(f"- old{number}\n" for number in range(15)))
    command = [sys.executable, "-c", APPENDER, note, how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as appender:
        appender.stdout.readline()
        for _ in range(15):
            old = note.read_text().rpartition("\n")[0] + "\n"
            await service.apply(
                layer.notes, layer.owner, [Edit("n.md", file(old), file(old.partition("\n")[2]))]
            )
        sent = int(appender.communicate()[0])
    assert sorted(note.read_text().splitlines()) == sorted(f"- added{number + 1}" for number in range(sent))

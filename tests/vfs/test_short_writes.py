"""On a nearly full disk a write takes only a part of its bytes, and the next one fails."""

import errno
import os

import pytest

from backends import syscalls
from backends.anchor import failure
from backends.postgres.keys import add_keys
from fsmount.vfs.slots import files, service
from policy.edits import Edit, Kind, State
from tests.support.history import snapshot
from tests.support.site import refused

OLD, NEW = b"old line\n" * 3, b"a new and longer line\n" * 9
EDITS = [
    Edit("a.md", None, State(Kind.FILE, 0o644, b"made")),
    Edit("held.md", State(Kind.FILE, 0o644, OLD), State(Kind.FILE, 0o644, NEW)),
]


@pytest.fixture
def note(layer):
    (note := layer.folder / "held.md").write_bytes(OLD)
    note.chmod(0o644)
    return note


def write_only(monkeypatch, *, at_a_time=2**30, up_to=2**30):
    def pwrite(fd, data, offset, real=os.pwrite):
        if offset >= up_to:
            raise failure(errno.ENOSPC)
        return real(fd, data[: min(at_a_time, up_to - offset)], offset)

    monkeypatch.setattr(os, "pwrite", pwrite)


async def edit_beside_an_appender(layer):
    async with layer.opened(layer.owner, "held.md", os.O_WRONLY | os.O_APPEND):
        await service.apply(layer.notes, layer.owner, EDITS)


async def test_an_overwrite_goes_on_after_a_short_write(layer, note, monkeypatch):
    write_only(monkeypatch, at_a_time=5)
    await edit_beside_an_appender(layer)
    assert note.read_bytes() == NEW


@pytest.mark.parametrize("room", [5, len(OLD), len(OLD) + 5])
async def test_an_overwrite_that_runs_out_of_room_changes_nothing(layer, note, monkeypatch, room):
    before = snapshot(layer.folder)
    write_only(monkeypatch, up_to=room)
    with refused("ENOSPC"):
        await edit_beside_an_appender(layer)
    assert snapshot(layer.folder) == before


async def test_a_patch_goes_on_after_a_short_write(layer, note, monkeypatch):
    write_only(monkeypatch, at_a_time=5)
    async with layer.opened(layer.owner, "held.md", os.O_RDWR) as handle:
        await files.patch(layer.owner, handle.node, bytes.upper)
    assert note.read_bytes() == OLD.upper()


async def test_the_pages_of_a_mapping_are_written_whole_or_fail(layer, note, monkeypatch):
    write_only(monkeypatch, up_to=5)
    async with layer.opened(layer.owner, "held.md", os.O_RDWR) as handle:
        handle.node.kernel_size = len(OLD)
        with refused("ENOSPC"):
            await handle.write(0, OLD.upper())


def test_a_key_file_gets_no_half_of_a_key(tmp_path, monkeypatch):
    def append(fd, data, real=syscalls.append):
        if not data.startswith(b"second"):
            raise failure(errno.ENOSPC)
        return real(fd, data[:3])

    add_keys(str(keys := tmp_path / "keys"), "first")
    monkeypatch.setattr(syscalls, "append", append)
    with refused("ENOSPC"):
        add_keys(str(keys), "second")
    assert keys.read_text() == "first\n"

import os
import stat

import pytest

from backends.interface import Metadata
from fsmount.vfs.slots import changes, entries, files
from fsmount.vfs.slots.slot import Observer
from policy.callers import Run, agent
from policy.errors import Refusal
from policy.notes.warnings import NoteWarning, warnings_page
from tests.support.site import refused

A, B, R = (agent(number, Run("default", name), sandboxed=True) for number, name in enumerate("abr", 2))


@pytest.fixture
def stale(layer):
    async def make():
        await layer.write(layer.owner, "n", b"one\n")
        await layer.read(A, "n")
        await layer.write(B, "n", b"two\n", os.O_APPEND)

    return make


async def test_a_stale_write_changes_nothing_but_an_append_lands(layer, stale):
    await stale()
    for flags in (os.O_TRUNC, 0):
        with refused("ESTALE"):
            await layer.write(A, "n", b"mine", flags)
    await layer.write(A, "n", b"three\n", os.O_APPEND)
    assert (layer.folder / "n").read_text() == "one\ntwo\nthree\n"


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR])
async def test_only_a_read_is_reading_again(layer, stale, flags):
    await stale()
    async with layer.opened(A, "n", flags) as handle:
        assert not handle.keeps_cache
    with refused("ESTALE"):
        await layer.write(A, "n", b"mine")
    await layer.read(A, "n", flags)
    await layer.write(A, "n", b"mine")


async def test_a_lock_excuses_a_write_in_place_but_no_replacement(layer, stale):
    await stale()
    async with layer.opened(A, "n", os.O_RDWR) as handle:
        layer.locked = {handle.node.number}
        await handle.write(0, b"ONE")
        with refused("ESTALE"):
            await layer.write(A, "n", b"mine")


async def test_an_open_appender_is_named_without_advice_to_retry(layer):
    async with layer.opened(B, "n", os.O_WRONLY | os.O_APPEND) as appender:
        await appender.write(0, b"one\n")
        await layer.read(A, "n")
        with pytest.raises(Refusal, match=r"open for appending by run b\. A retry cannot help"):
            await layer.write(A, "n", b"mine")
    await layer.write(A, "n", b"mine")


async def test_the_recorder_saves_what_it_meets_before_that_is_destroyed(layer):
    (layer.folder / "n").write_text("from the store")
    await layer.write(A, "n", b"one")
    await layer.write(B, "n", b"two", os.O_APPEND)
    await entries.remove(B, layer.notes, "n", is_folder=False)
    assert await layer.versions() == [
        (None, "found", b"from the store"),
        ("a", "write", b"one"),
        ("b", "append", b"onetwo"),
        ("b", "delete", None),
    ]


async def test_a_size_warning_follows_the_file(layer):
    await layer.write(A, "n.md", b"x" * 10)
    assert await layer.notes.slot.warnings() == []
    await layer.write(A, "n.md", b"x", os.O_APPEND)
    assert [warning.figures for warning in await layer.notes.slot.warnings()] == [{"size": 11, "limit": 10}]
    await entries.rename(A, layer.notes, "n.md", layer.notes, "n.txt", 0)
    assert await layer.notes.slot.warnings() == []


async def test_the_quota_refuses_and_gives_room_back(layer):
    pad = layer.scratchpad
    await layer.write(R, "a", b"x" * 12288, root=pad)
    with refused("EDQUOT"):
        await layer.write(R, "b", b"x" * 8192, root=pad)
    await entries.remove(R, pad, "a", is_folder=False)
    await layer.write(R, "b", b"x" * 8192, root=pad)
    assert await pad.slot.usage() == 8192


async def test_a_new_rule_is_one_observer(layer):
    class NoExecutables(Observer):
        def __init__(self, root):
            self.refused = []
            root.slot.on(changes.SetMode, self.set_mode)

        async def set_mode(self, change):
            self.refused.append(change.path)
            raise Refusal(1, change.path, "No", "Stop")

        async def warnings(self):
            return [
                NoteWarning("shared/notes", path, "mode", "was tried.", "Advice.") for path in self.refused
            ]

    layer.notes.slot.observers.append(NoExecutables(layer.notes))
    await layer.write(A, "n", b"")
    with refused("EPERM"):
        await files.set_attributes(A, layer.notes.known("n"), None, None, Metadata(mode=0o755))
    assert stat.S_IMODE((layer.folder / "n").stat().st_mode) == 0o644
    assert "- shared/notes/n was tried.\n\nAdvice." in warnings_page(await layer.notes.slot.warnings())


async def test_the_kernel_keeps_its_pages_until_the_store_changes(layer):
    await layer.write(A, "n", b"one")
    async with layer.opened(A, "n", os.O_RDONLY) as handle:
        assert (handle.keeps_cache, layer.kernel.told) == (True, [b"one"])
    (layer.folder / "n").write_text("another")
    async with layer.opened(A, "n", os.O_RDONLY) as handle:
        assert (handle.keeps_cache, layer.kernel.told[1:]) == (False, ["attributes"])

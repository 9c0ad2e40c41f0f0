"""A redaction puts a copy in the database's place. What happens while that is made must reach the copy."""

import os

import trio

from fsmount.history import queries, retention


async def during_a_purge(history, change):
    """Start `change` once the copy has been written. Returns the versions afterwards."""
    write_copy = history._write_copy

    async def start():
        nursery.start_soon(change)
        await trio.sleep(0.2)

    def write_copy_and_change(db):
        write_copy(db)
        trio.from_thread.run(start)

    history._write_copy = write_copy_and_change
    async with trio.open_nursery() as nursery:
        await retention.erase(history, lambda db: None)
    return await history.read(lambda db: queries.search(db, None))


async def test_a_project_that_is_renamed_meanwhile_keeps_its_history(layer):
    async def rename():
        await layer.history.rewrite(lambda db: db.execute("UPDATE versions SET slot = 'missions/new'"))

    await layer.write(layer.owner, "a.md", b"text")
    assert [version.slot for version in await during_a_purge(layer.history, rename)] == ["missions/new"]


async def test_a_large_file_that_is_touched_meanwhile_is_still_known(layer):
    async def touch():
        await layer.history.run(lambda db: db.execute("UPDATE versions SET stamp = 7"))

    async with layer.opened(layer.owner, "big", os.O_WRONLY) as handle:
        await handle.write(17 << 20, b"end")
    assert [version.stamp for version in await during_a_purge(layer.history, touch)] == [7]

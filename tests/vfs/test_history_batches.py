"""Versions wait for a batch, unless their content is about to be destroyed."""

import contextlib
import os
import sqlite3

import pytest

from fsmount.history import retention
from fsmount.vfs.slots import entries
from policy.callers import Run, agent

A, B = (agent(number, Run("default", name), sandboxed=True) for number, name in enumerate("ab", 2))


def left_by_a_crash(layer):
    """The stored pieces of content that another process sees."""
    with contextlib.closing(sqlite3.connect(layer.history.path)) as db:
        return [data for (data,) in db.execute("SELECT data FROM contents ORDER BY id")]


async def test_a_burst_of_appends_is_stored_as_one_piece(layer):
    await layer.write(A, "log", b"0")
    await layer.history.commit()
    for digit in b"12345":
        await layer.write(A, "log", bytes([digit]), os.O_APPEND)
    assert await layer.versions() == [("a", "create", b"0"), ("a", "append", b"012345")]
    await layer.history.commit()
    assert left_by_a_crash(layer) == [b"0", b"12345"]


async def test_appends_of_two_authors_stay_apart(layer):
    for caller, text in zip([A, A, A, B, B, A], "123456", strict=True):
        await layer.write(caller, "log", text.encode(), os.O_APPEND)
    assert [(run, content) for run, _, content in await layer.versions()] == [
        ("a", b"1"),
        ("a", b"123"),
        ("b", b"12345"),
        ("a", b"123456"),
    ]


@pytest.mark.parametrize("way", ["overwrite", "remove", "rename over"])
async def test_a_waiting_version_is_committed_before_its_content_is_destroyed(layer, way):
    await layer.write(A, "other", b"new")
    await layer.history.commit()
    await layer.write(A, "note", b"precious")
    assert b"precious" not in left_by_a_crash(layer)
    if way == "overwrite":
        await layer.write(A, "note", b"new")
    elif way == "remove":
        await entries.remove(A, layer.notes, "note", is_folder=False)
    else:
        await entries.rename(A, layer.notes, "other", layer.notes, "note", 0)
    assert b"precious" in left_by_a_crash(layer)


async def test_an_append_is_kept_whole_if_its_base_is_erased_while_it_is_open(layer):
    await layer.write(A, "log", b"old")
    async with layer.opened(A, "log", os.O_WRONLY | os.O_APPEND) as handle:
        await handle.write(3, b" new")
        await retention.erase(layer.history, lambda db: db.execute("DELETE FROM versions").rowcount)
    assert await layer.versions() == [("a", "append", b"old new")]

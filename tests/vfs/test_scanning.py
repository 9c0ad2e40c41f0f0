"""A large memory is gone through in parts."""

import tracemalloc

import pytest

from backends import directory
from fsmount.recall.indexer import indexer_of


@pytest.fixture
def notes(layer, monkeypatch):
    monkeypatch.setattr(directory, "_ENTRIES_A_TURN", 20)
    paths = {f"d{number % 10}/e{number % 100}/n{number}.md" for number in range(1000)}
    for path in paths:
        (layer.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (layer.folder / path).write_text("text\n")
    return paths


async def test_a_scan_gives_everything_once_and_parents_first(layer, notes):
    seen = {""}
    async for path, _ in layer.notes.slot.backend.scan(""):
        assert path not in seen
        assert path.rpartition("/")[0] in seen
        seen.add(path)
    assert {path for path in seen if path.endswith(".md")} == notes


async def test_catching_up_misses_no_removal_and_does_not_hold_every_files_attributes(layer, notes):
    indexer = indexer_of(layer.notes.slot)
    assert await indexer.settle()
    gone = set(sorted(notes)[::100])
    for path in gone:
        (layer.folder / path).unlink()
    indexer.changed([""], is_outside=True)
    tracemalloc.start()
    try:
        assert await indexer.settle()
        assert tracemalloc.get_traced_memory()[1] < 600 * len(notes)
    finally:
        tracemalloc.stop()
    assert {path for path, _ in await indexer.titles()} == notes - gone

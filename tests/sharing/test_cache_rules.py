"""Each rule, with its events put in the awkward order."""

from backends.postgres.cache import Cache
from backends.postgres.entries import Snapshot, new_entry

FILE = new_entry("core.md", 0o100644)


def state(sequence, data, path="core.md", **kind):
    entry = FILE._replace(path=path, content=data.hex(), pieces=1, st_size=len(data))
    return Snapshot(sequence, {path: entry}, {path: data}, **kind)


def connected(limit=100):
    cache = Cache(limit, lambda path: path == "core.md")
    return cache, cache.replace_connection()


def test_an_older_read_never_overwrites_a_newer_read_or_write():
    cache, connection = connected()
    assert cache.keep(connection, state(5, b"new")) == ["core.md"]
    for late in (state(4, b"old"), Snapshot(4, {"core.md": None}, {}), Snapshot(4, {}, {}, is_listing=True)):
        assert cache.keep(connection, late) == []
    assert cache.copy("core.md").data == b"new"


def test_an_older_read_does_not_bring_back_what_was_deleted():
    cache, connection = connected()
    cache.keep(connection, Snapshot(5, {"core.md": None}, {}))
    cache.keep(connection, state(4, b"old", is_listing=True))
    cache.keep(connection, Snapshot(6, {}, {}, is_listing=True))
    cache.drop_tombstones()
    cache.keep(connection, state(5, b"old"))
    assert (cache.entry("core.md"), cache.names("")) == (None, set())


def test_a_partial_listing_replaces_nothing_and_declares_nothing_missing():
    cache, connection = connected()
    cache.keep(connection, state(1, b"known"))
    cache.keep(connection, state(2, b"other", is_listing=True, is_partial=True))
    cache.keep(connection, state(3, b"new", "b", is_listing=True, is_partial=True))
    assert (cache.copy("core.md").data, cache.copy("b").data, cache.knows("c")) == (b"known", b"new", False)
    cache.keep(connection, state(4, b"new", "b", is_listing=True))
    assert (cache.entry("core.md"), cache.knows("c")) == (None, True)


def test_nothing_read_through_a_replaced_connection_is_kept():
    cache, old = connected()
    cache.keep(old, state(7, b"kept"))
    new = cache.replace_connection()
    cache.keep(old, state(9, b"late"))
    assert cache.copy("core.md").data == b"kept"
    cache.keep(new, state(2, b"from a backup"))
    assert cache.copy("core.md").data == b"from a backup"


def test_clearing_fences_reads_under_way():
    cache, connection = connected()
    cache.keep(connection, state(1, b"a", is_listing=True))
    cache.clear()
    cache.keep(connection, state(2, b"b"))
    assert (cache.knows("core.md"), cache.size) == (False, 0)


def test_contents_stay_within_the_bound_and_survive_a_rename():
    cache, connection = connected(limit=10)
    for path in "abc":
        cache.keep(connection, state(1, path.encode() * 4, path))
        cache.copy("a")
    cache.keep(connection, state(1, b"x" * 11, "large"))
    cache.keep(connection, Snapshot(2, {"a": None, "d": cache.entry("a")._replace(path="d")}, {}))
    assert (sorted(cache.copies(None)), cache.size, cache.entry("b").st_size) == (["c", "d"], 8, 4)


def test_what_an_agent_starts_with_goes_last():
    cache, connection = connected(limit=10)
    for path in ("core.md", "a", "b"):
        cache.keep(connection, state(1, b"four", path))
    assert sorted(cache.copies(None)) == ["b", "core.md"]

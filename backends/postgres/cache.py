"""What this machine knows of a remote memory, and the rules by which a snapshot may replace it."""

from collections.abc import Callable, Iterator

from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of

_Stamp = tuple[int, int]
"""A connection's number, then the server's own count of changes. That count alone would do, but for a
database that is restored from a backup."""


class Cache:
    def __init__(self, limit: int, evict_last: Callable[[str], bool]) -> None:
        self._evict_last = evict_last
        self.limit = limit
        """The most bytes of content. Past it, the copy that was used longest ago is evicted."""
        self.size = 0
        self.is_damaged = False
        """True from a partial snapshot until a whole listing. Meanwhile no known entry is replaced."""
        self.connection = 0
        """The number of the present connection. Snapshots from earlier ones are ignored."""
        self.complete_at = -1
        """The server's count of changes, up to which the cache is known to have them all."""
        self._known: dict[str, tuple[_Stamp, RemoteEntry | None]] = {}
        self._tombstones: set[str] = set()
        self._names: dict[str, set[str]] = {}
        self._copies: dict[str, Copy] = {}
        self._listed: _Stamp | None = None

    @property
    def is_listed(self) -> bool:
        return self._listed is not None

    def replace_connection(self) -> int:
        self.connection += 1
        return self.connection

    def clear(self) -> list[str]:
        """Forget everything, and ignore the reads that are under way. Returns the paths that were known."""
        paths = list(self._known)
        self.replace_connection()
        self._known, self._names, self._copies, self._listed, self.size = {}, {}, {}, None, 0
        self.is_damaged, self.complete_at = False, -1
        return paths

    def knows(self, path: str) -> bool:
        return self._listed is not None or path in self._known

    def entry(self, path: str) -> RemoteEntry | None:
        known = self._known.get(path)
        return known[1] if known else None

    def names(self, folder: str) -> set[str]:
        return self._names.get(folder, set())

    def copy(self, path: str) -> Copy | None:
        if (copy := self._copies.pop(path, None)) is not None:
            self._copies[path] = copy
        return copy

    def copies(self, paths: list[str] | None) -> dict[str, Copy]:
        """The copies of these paths, or of all, in a new dictionary that another thread may use."""
        return {p: self._copies[p] for p in (self._copies if paths is None else paths) if p in self._copies}

    def contents_in(self, folder: str) -> Iterator[bytes]:
        yield from (copy.data for path, copy in self._copies.items() if folder_of(path) == folder)

    def keep(self, connection: int, snapshot: Snapshot) -> list[str]:
        """Take in whatever is newer than what is known. Returns the paths that changed."""
        stamp = connection, snapshot.sequence
        if connection != self.connection or (self._listed is not None and stamp < self._listed):
            return []
        news = dict(snapshot.entries)
        if snapshot.is_listing:
            self.complete_at = snapshot.sequence
        self.is_damaged = snapshot.is_partial or (self.is_damaged and not snapshot.is_listing)
        if self.is_damaged:
            news = {
                path: entry for path, entry in news.items() if entry and self.entry(path) in (None, entry)
            }
        elif snapshot.is_listing:
            news = dict.fromkeys(self._known) | news
            self._listed = stamp
        news = {p: entry for p, entry in news.items() if p not in self._known or self._known[p][0] <= stamp}
        changed = [path for path, entry in news.items() if entry != self.entry(path)]
        # By version, so that a file that was only renamed or touched keeps its content.
        dropped = {copy.entry.version: copy.data for path in changed if (copy := self._drop_copy(path))}
        for path, entry in news.items():
            self._set_entry(path, stamp, entry)
            if entry and (data := snapshot.contents.get(path, dropped.get(entry.version))) is not None:
                self._add_copy(Copy(entry, data))
        return changed

    def drop_tombstones(self) -> None:
        """Drop the records of absent paths, which a listing implies.

        Call when no read is under way: the records keep an older read from bringing a path back.
        """
        for path in self._tombstones if self._listed is not None else ():
            if self.entry(path) is None:
                self._known.pop(path, None)
        self._tombstones = set()

    def _set_entry(self, path: str, stamp: _Stamp, entry: RemoteEntry | None) -> None:
        self._known[path] = stamp, entry
        folder, name = folder_of(path), path.rpartition("/")[2]
        if entry is None:
            self._tombstones.add(path)
            self.names(folder).discard(name)
            if not self.names(folder):
                self._names.pop(folder, None)
        elif path:
            self._names.setdefault(folder, set()).add(name)

    def _drop_copy(self, path: str) -> Copy | None:
        if (copy := self._copies.pop(path, None)) is not None:
            self.size -= len(copy.data)
        return copy

    def _add_copy(self, copy: Copy) -> None:
        self._drop_copy(copy.entry.path)
        if len(copy.data) <= self.limit:
            self._copies[copy.entry.path] = copy
            self.size += len(copy.data)
        while self.size > self.limit:
            self._drop_copy(
                next((path for path in self._copies if not self._evict_last(path)), next(iter(self._copies)))
            )

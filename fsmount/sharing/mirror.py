"""A remote memory's versions in this machine's history, where they are a copy of the database's log.

The column `is_mirrored` marks such rows. Any others are this machine's own: strays, and what an earlier
release recorded. They are merged into the log. To take something out of the log, take it out of the copy, and
publish the copy.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

import trio

from backends.ciphers import Cipher
from backends.postgres import log, records
from backends.postgres.keys import KeyedCipher
from backends.postgres.log import Cursor
from backends.postgres.replica import Replica
from backends.postgres.tables import LastSeen
from fsmount.history import archives, queries, retention, schema, scrubbing
from fsmount.history.archives import Archive
from fsmount.history.database import Database, History, Work, in_memory
from fsmount.history.recording import insert, store_content
from fsmount.sharing.replay import Replay
from policy import remote
from policy.addresses import Address
from policy.fingerprints import Fingerprint, secrets_in
from policy.versions import Version

_STEPS_A_TURN = 100
_UNDER_ANY_KEY = "slot >= :slot || '/' AND slot < :slot || '0'"


class Mirror:
    """Its methods raise OSError."""

    def __init__(self, history: History, replica: Replica) -> None:
        self._history, self._replica, self._address = history, replica, replica.spec.address
        self._cursor = Cursor()

    async def is_empty(self) -> bool:
        query = " UNION ALL ".join(
            f"SELECT 1 FROM {t} WHERE {_UNDER_ANY_KEY}" for t in ("mirrors", "versions")
        )
        return not await self._history.run(lambda db: db.execute(query, {"slot": self._address}).fetchone())

    async def sync(self) -> None:
        async with self._replica.mirroring:
            await self._sync()

    @contextlib.asynccontextmanager
    async def rewriting(self) -> AsyncIterator[None]:
        """Inside, change the copy. It then replaces the log; or if that fails, the log replaces it."""
        async with self._replica.mirroring:
            await self._replica.session(to_write=True)
            await self._sync()
            await self.distrust()
            yield
            await self._publish(await self._history.read(self._export))

    async def distrust(self) -> None:
        """The copy is about to differ from the log, so the next sync starts over."""
        self._replica.mirrored = LastSeen()
        await self._take([partial(self._save, Cursor())])

    @contextlib.asynccontextmanager
    async def exported(self) -> AsyncIterator[tuple[Cursor, bytes]]:
        """The archive of all up to the cursor. Inside, the copy stays as it is."""
        async with self._replica.mirroring:
            await self._sync()
            yield self._cursor, await self._history.read(lambda db: self._export(db).pack())

    async def _sync(self) -> None:
        await self._pull()
        own = await self._history.read(self._own_versions) if self._replica.seen.may_write else []
        if own:
            marks = await self._replica.run(records.fingerprints)

            def merged(db: Database) -> Archive:
                whole = self._export(db)
                for cipher, versions in own:
                    archive = archives.export(db, cipher, versions, self._replica.origin)
                    whole = archives.merged(whole, _scrubbed(self._address, archive, marks))
                return whole

            archive = await self._history.read(merged)
            await self._publish(archive, [version.id for _, versions in own for version in versions])

    def _own_versions(self, db: Database) -> list[tuple[Cipher, list[Version]]]:
        query = f"SELECT id FROM versions WHERE {_UNDER_ANY_KEY} AND NOT is_mirrored"
        numbers = [number for (number,) in db.execute(query, {"slot": self._address})]
        ciphers = [KeyedCipher(self._address, keys) for keys in self._replica.keyring if numbers]
        found = ((cipher, queries.stored_under(db, cipher, 2**62, numbers)) for cipher in ciphers)
        return [(cipher, sorted(versions)) for cipher, versions in found if versions]

    def _export(self, db: Database) -> Archive:
        cipher = db.ciphers[self._address]
        return archives.export(
            db, cipher, queries.select(db, "slot = ? AND is_mirrored ORDER BY id", cipher.label)
        )

    async def _publish(self, archive: Archive, merged: Sequence[int] = ()) -> None:
        packed = await trio.to_thread.run_sync(archive.pack)
        await self._replica.run(partial(log.replace, self._cursor, packed))
        await self._pull(merged)

    async def _pull(self, merged: Sequence[int] = ()) -> None:
        """`merged` are this machine's own versions that the log has by now."""
        session, cipher = await self._replica.session(), self._replica.cipher
        query = "SELECT cursor FROM mirrors WHERE slot = ?"
        saved = await self._history.run(lambda db: db.execute(query, (cipher.label,)).fetchone())
        if not self._replica.seen.has_log:
            raise remote.no_log()
        sequence = self._replica.seen.sequence
        news = await session.run(partial(log.read, Cursor(*json.loads(saved[0])) if saved else Cursor()))
        replay, was_empty = Replay(self._replica.spec, news.contents), await self.is_empty()

        def record(change: log.LoggedChange, db: Database) -> None:
            latest = queries.latest_id(db)
            replay.record(change, db)
            db.execute("UPDATE versions SET is_mirrored = 1 WHERE id > ?", (latest,))
            self._save(change.cursor if news.archive is None else Cursor(), db)

        steps: list[Work] = [partial(record, change) for change in news.changes]
        if news.archive is not None:
            archive = await trio.to_thread.run_sync(Archive.unpack, news.archive)
            numbers = _Numbers()
            steps[:0] = [partial(self._clear, merged, numbers), *_loading(cipher, archive, numbers.of)]
        await self._take([*steps, schema.name_reverted_runs] if steps else [])
        if news.archive is not None:
            if not was_empty:
                await retention.erase(self._history, lambda db: None)
            await self._take([partial(self._save, news.cursor)])  # Last, so that a kill skips no purge.
        self._cursor, self._replica.mirrored = news.cursor, LastSeen(sequence, archived=news.cursor.archived)

    async def _take(self, steps: Sequence[Work]) -> None:
        """In batches, between which other slots get their turn."""
        cipher = self._replica.cipher

        def take(batch: Sequence[Work], db: Database) -> None:
            if db.ciphers[self._address].label != cipher.label:  # The config has changed meanwhile.
                raise remote.left()
            for step in batch:
                step(db)

        async with self._history.deleting:
            for start in range(0, len(steps), _STEPS_A_TURN):
                await self._history.run(partial(take, steps[start : start + _STEPS_A_TURN]), slow=True)

    def _save(self, cursor: Cursor, db: Database) -> None:
        db.execute("REPLACE INTO mirrors VALUES (?, ?)", (self._replica.cipher.label, json.dumps(cursor)))

    def _clear(self, merged: Sequence[int], numbers: "_Numbers", db: Database) -> None:
        dropped = f"{_UNDER_ANY_KEY} AND (is_mirrored OR id IN (SELECT value FROM json_each(:merged)))"
        values = {"slot": self._address, "merged": json.dumps(merged)}
        ids = [number for (number,) in db.execute(f"SELECT id FROM versions WHERE {dropped}", values)]
        for keys in self._replica.keyring:
            old = queries.stored_under(db, KeyedCipher(self._address, keys), 2**62, ids)
            numbers.known |= {archives.identity(version): version.id for version in old}
        db.execute(f"DELETE FROM versions WHERE {dropped}", values)
        db.execute(f"DELETE FROM mirrors WHERE {_UNDER_ANY_KEY}", values)
        self._save(Cursor(), db)


class _Numbers:
    """Gives versions the numbers that they had before, for as long as those keep their order."""

    def __init__(self) -> None:
        self.known: dict[object, int] = {}
        self._last = 0

    def of(self, version: Version) -> int | None:
        number = self.known.pop(archives.identity(version), 0)
        self._last = number if number > self._last else 2**63
        return number if number == self._last else None


def _loading(cipher: Cipher, archive: Archive, number_of: Callable[[Version], int | None]) -> list[Work]:
    def add(version: Version, db: Database) -> None:
        content = version.content and queries.content_id(
            db, cipher.blind_digest(version.content.to_bytes(32))
        )
        number = insert(db, version._replace(content=content), number_of(version))
        db.execute("UPDATE versions SET is_mirrored = 1 WHERE id = ?", (number,))

    contents = (partial(store_content, cipher=cipher, state=state) for state in archive.captures())
    return [*contents, *(partial(add, version) for version in archive.versions)]


def _scrubbed(address: Address, archive: Archive, fingerprints: list[Fingerprint]) -> Archive:
    """Without the texts that have been redacted on any machine."""
    if not fingerprints:
        return archive
    with contextlib.closing(in_memory()) as db:
        cipher = db.ciphers[address]
        for step in _loading(cipher, archive, lambda version: None):
            step(db)
        tips = "SELECT id FROM contents WHERE id NOT IN (SELECT base FROM contents WHERE base NOT NULL)"
        texts = [queries.content(db, number, cipher) for (number,) in db.execute(tips).fetchall()]
        texts += {cipher.encrypt_path(version.path) for version in archive.versions}
        for secret in secrets_in(texts, fingerprints):
            scrubbing.scrub(db, secret, (), scrubbing.Scrubbed([], [], 0))
        return archives.export(db, cipher, queries.select(db, "1 ORDER BY id"))

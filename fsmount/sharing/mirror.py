"""A remote memory's versions in this machine's history, where every query runs.

The column `shared` has a version's number in the database. Without one, it is this machine's own: a stray or
an undo's note that has yet to be sent, or a version from before the memory was shared, which stays here.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial

import msgspec

from backends.batches import in_batches
from backends.ciphers import Cipher
from backends.postgres import history as team_history
from backends.postgres import records
from backends.postgres.history import PAGE_ROWS, Page
from backends.postgres.keys import KeyedCipher
from backends.postgres.replica import Replica
from backends.postgres.tables import Mark, Span, Tables
from backends.postgres.versions import EXPIRED, REDACTED, Prefix, Row
from fsmount.history import copying, queries, retention, schema, scrubbing
from fsmount.history.database import Database, History
from fsmount.history.recording import Capture, insert, store_content
from fsmount.sharing import sending
from policy import remote
from policy.callers import NOBODY, OWNER
from policy.edits import Kind
from policy.notes.withholding import has_secret
from policy.versions import Action, Gap, Version

_UNDER_ANY_KEY = "slot >= :slot || '/' AND slot < :slot || '0'"
_UNSENT = "slot = ? AND shared IS NULL AND (action = 'stray' OR action = 'found' AND reverts NOT NULL)"
_VERSIONS_A_TURN = 100
_LAST = 2**62

_Wanted = dict[Prefix, Prefix | None]
"""Texts that this machine lacks, each with a start of it that it has."""


class Mirror:
    """Its methods raise OSError."""

    def __init__(self, history: History, replica: Replica) -> None:
        self._history, self._replica, self._address = history, replica, replica.spec.address

    async def is_empty(self) -> bool:
        query = f"SELECT 1 FROM versions WHERE {_UNDER_ANY_KEY}"
        return not await self._history.run(lambda db: db.execute(query, {"slot": self._address}).fetchone())

    async def sync(self) -> None:
        async with self._replica.mirroring:
            await self._pull()
            if self._replica.seen.may_write and await self._send_late():
                await self._pull()

    @contextlib.asynccontextmanager
    async def redacting(self, numbers: Collection[int]) -> AsyncIterator[None]:
        """Inside, redact versions of the copy, and add their ids to `numbers`. The team's then follow.

        If that fails, the next sync compares all of the copy, and makes it what the team has.
        """
        replica = self._replica
        async with replica.mirroring:
            await replica.session(to_write=True)
            cursor = await self._pull()
            await self.distrust()
            yield
            redacted = await self._history.read(partial(self._by_number, numbers))
            if redacted and cursor:
                async with self._history.reader() as db:
                    await replica.change(
                        "", partial(sending.replace, db, redacted, cursor[0]), OWNER, is_long=True
                    )
            await self._history.run(partial(self._save, cursor))
            await self._pull()

    async def seal_earlier(self) -> None:
        """After `share`: leave nothing in clear of the memory's earlier history. It stays this machine's."""
        cipher, clear = self._replica.cipher, Cipher(self._address)

        def seal(db: Database) -> None:
            if db.execute("SELECT 1 FROM versions WHERE slot = ?", (clear.label,)).fetchone():
                db.execute(
                    f"UPDATE versions SET origin = ? WHERE {_UNSENT}", (self._replica.origin, clear.label)
                )
                db.execute("DELETE FROM versions WHERE slot = ? AND shared NOT NULL", (cipher.label,))
                self._save(None, db)
                copying.reseal(clear, cipher, db)

        async with self._replica.mirroring:
            self._replica.mirrored = -1
            await retention.erase(self._history, seal)

    def _by_number(self, ids: Collection[int], db: Database) -> dict[int, Version]:
        query = "SELECT id, shared FROM versions WHERE shared AND id IN (SELECT value FROM json_each(?))"
        shared = dict(db.execute(query, (json.dumps(list(ids)),)))
        return {
            shared[one.id]: one
            for one in sorted(queries.stored_under(db, self._replica.cipher, _LAST, shared))
        }

    async def distrust(self) -> None:
        """The copy is about to differ from the database, so the next sync compares all of it."""
        self._replica.mirrored = -1
        await self._history.run(partial(self._save, None))
        await self._history.commit()

    async def _send_late(self) -> bool:
        replica, rules = self._replica, self._replica.spec.rules

        def unsent(db: Database) -> list[Version]:
            found = queries.select(db, f"{_UNSENT} AND origin IS NULL ORDER BY id", replica.cipher.label)
            texts = ((one, queries.content_of_version(db, one.id) or b"") for one in found)
            return [
                one for one, text in texts if one.action is not Action.STRAY or not has_secret(text, rules)
            ]

        if not await self._history.read(unsent):
            return False
        await scrubbing.scrub_own(self._history, self._address, await replica.run(records.fingerprints))
        if own := await self._history.read(unsent):
            async with self._history.reader() as db:
                await replica.change(
                    "", partial(sending.add_late, db, own, rules, replica.origin), OWNER, is_long=True
                )
        return True

    async def _pull(self) -> Mark | None:
        """Take in what has happened since the last time. Returns the new cursor."""
        history, replica = self._history, self._replica
        await replica.session()
        await self._reseal()
        query = "SELECT cursor FROM mirrors WHERE slot = ?"
        saved = await history.run(lambda db: db.execute(query, (replica.cipher.label,)).fetchone())
        cursor = msgspec.json.decode(saved[0], type=Mark | None) if saved else None
        if (news := await replica.run(partial(team_history.news_since, cursor))) is None:
            return None
        if news.cursor != cursor:
            await self._follow(news)
        replica.mirrored = news.cursor[0]
        return news.cursor

    async def _follow(self, news: team_history.News) -> None:
        history, replica, label = self._history, self._replica, self._replica.cipher.label
        was_empty = await self.is_empty()
        async with history.deleting:
            after = news.after
            while after < _LAST:
                page = await replica.run(partial(team_history.page_after, after))
                last = max(page) if len(page) == PAGE_ROWS else _LAST
                await self._take(page, "shared > ? AND shared <= ?", after, last)
                after = last
            for numbers in in_batches(news.touched):
                page = await replica.run(partial(team_history.page_of, numbers))
                await self._take(page, "shared IN (SELECT value FROM json_each(?))", json.dumps(numbers))
            if not news.after:
                await self._take({}, "shared = ?", schema.OLD_COPY)
            expired = [(run, label) for run in news.expired]
            await history.run(
                lambda db: db.executemany("INSERT OR IGNORE INTO expired VALUES (?, ?)", expired)
            )
            await history.run(schema.name_reverted_runs)
            if EXPIRED in news.causes:
                await retention.collect_contents(history)
        if REDACTED in news.causes and not was_empty:
            await retention.erase(history, lambda db: None)
        await history.run(partial(self._save, news.cursor))  # Last, so that a kill skips no purge.

    def _save(self, cursor: Mark | None, db: Database) -> None:
        db.execute("REPLACE INTO mirrors VALUES (?, ?)", (self._replica.cipher.label, json.dumps(cursor)))

    async def _reseal(self) -> None:
        """After a `rekey`, leave nothing here that the old key opens. A copy without its key is dropped."""
        new, values = self._replica.cipher, {"slot": self._address, "label": self._replica.cipher.label}
        others = f"{_UNDER_ANY_KEY} AND slot != :label"

        def reseal(db: Database) -> None:
            for keys in self._replica.keyring[1:]:
                if (old := KeyedCipher(self._address, keys)).label != new.label:
                    copying.reseal(old, new, db)
            db.execute(f"DELETE FROM versions WHERE {others} AND shared NOT NULL", values)
            db.execute(f"DELETE FROM mirrors WHERE {others}", values)

        query = f"SELECT 1 FROM mirrors WHERE {others}"
        if await self._history.run(lambda db: db.execute(query, values).fetchone()):
            await retention.erase(self._history, reseal)

    async def _take(self, page: Page, asked: str, *values: object) -> None:
        """Make the versions that meet the condition `asked` those of `page`. Other slots get their turns."""
        history, rows = self._history, list(filter(None, page.values()))
        wanted = await history.run(partial(self._lacking, rows), slow=True)
        for batch in in_batches(wanted.items(), lambda pair: pair[0].size - (pair[1].size if pair[1] else 0)):
            spans = [Span(text.name, base.pieces if base else 0, text.pieces) for text, base in batch]
            texts = await self._replica.run(partial(Tables.texts, spans=spans))
            await history.run(partial(self._store, dict(batch), texts), slow=True)
            await history.commit()
        for start in range(0, len(rows), _VERSIONS_A_TURN):
            await history.run(partial(self._put_all, rows[start : start + _VERSIONS_A_TURN]), slow=True)
        query = f"""DELETE FROM versions WHERE slot = ? AND {asked}
            AND shared NOT IN (SELECT value FROM json_each(?))"""
        arguments = self._replica.cipher.label, *values, json.dumps(list(page))
        await history.run(lambda db: db.execute(query, arguments), slow=True)

    def _content_id(self, db: Database, text: Prefix) -> int | None:
        return queries.content_id(db, self._replica.cipher.blind_digest(text.digest.to_bytes(32)))

    def _lacking(self, rows: Sequence[Row], db: Database) -> _Wanted:
        wanted: _Wanted = {}
        for _, text, bases in rows:
            if text and not self._content_id(db, text):
                wanted[text] = next(
                    (one for one in bases if one in wanted or self._content_id(db, one)), None
                )
        return wanted

    def _store(self, wanted: _Wanted, texts: Sequence[bytes | None], db: Database) -> None:
        for (text, base), data in zip(wanted.items(), texts, strict=True):
            if data is not None and (base is None or self._content_id(db, base)):
                start = base.digest.to_bytes(32) if base else None
                store_content(
                    db, self._replica.cipher, Capture(Kind.FILE, 0, 0, text.digest.to_bytes(32), data, start)
                )

    def _put_all(self, rows: Sequence[Row], db: Database) -> None:
        if not db.ciphers[self._address].encrypts:  # The config has changed meanwhile.
            raise remote.left()
        for version, text, _ in rows:
            content = self._content_id(db, text) if text else None
            _put(
                db,
                version._replace(content=content, gap=Gap.DAMAGED if text and not content else version.gap),
            )


def _put(db: Database, version: Version) -> None:
    """`version` has the team's number. It keeps the id that it has here, as long as the ids stay in order."""
    label, number = db.ciphers[version.slot].label, version.id
    is_as_found = version.action is Action.OBSERVED and version.author == NOBODY
    old = next(iter(queries.select(db, "slot = ? AND shared = ?", label, number)), None)
    if not (old and (old.time == version.time or (is_as_found and old.path == version.path))):
        # After a restore, all that follows here may be of the past that was lost.
        db.execute("DELETE FROM versions WHERE slot = ? AND shared >= ?", (label, number))
        old = _twin(db, version) or (_own_head(db, version) if is_as_found else None)
    if old and is_as_found:  # This machine may know who has made it so.
        version = version._replace(time=old.time, author=old.author, action=old.action, other=old.other)
    insert(db, version, old.id if old else None, number)


def _twin(db: Database, version: Version) -> Version | None:
    """The version as this machine has it without a number: it has sent it, or release 0.3 has copied it."""
    label, path = queries.stored_place(db, version.slot, version.path)
    is_twin = f"slot = ? AND path = ? AND time = ? AND action = ? AND coalesce(shared, 0) = {schema.OLD_COPY}"
    is_last = "slot = ? AND shared > 0 ORDER BY shared DESC LIMIT 1"
    for twin in queries.select(db, f"{is_twin} LIMIT 1", label, path, version.time, version.action.value):
        if all(v.id < twin.id for v in queries.select(db, is_last, label)):
            return twin
        db.execute("DELETE FROM versions WHERE id = ?", (twin.id,))
    return None


def _own_head(db: Database, version: Version) -> Version | None:
    """The last of this machine's own versions of the path, if that has the same state."""
    head = queries.head(db, version.slot, version.path)
    is_same = (
        head and head.state == version.state and queries.select(db, "id = ? AND shared IS NULL", head.id)
    )
    return head if is_same else None

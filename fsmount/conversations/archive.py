"""The pages in the store, and the record of what has been imported. Both change together or not at all.

A page is written as a draft. The transaction that records its entries also records its batch of drafts, which
are then moved into place: at once, or after a kill by the next holder of the lock.
"""

import contextlib
import hashlib
import itertools
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from backends.store import Store
from fsmount.conversations import pages
from fsmount.conversations.pages import Head
from policy.errors import SlotfsError
from policy.text import decode

PAGES_FOLDER = "conversations"
_SCHEMA = """
create table if not exists transcripts (path blob primary key, stamp text, is_waiting integer, progress blob);
create table if not exists seen (digest integer primary key);
create table if not exists batches (name text);
create table if not exists first_names (mission text primary key, first text);
"""


@contextlib.contextmanager
def locked_archive(store: Store, *, wait: bool = True) -> Iterator["Archive"]:
    """Whatever changes pages holds this. Raises BlockingIOError if another does and `wait` is false."""
    path = store.state / "conversations/imports.db"
    path.parent.mkdir(0o700, exist_ok=True)
    try:
        with (
            store.lock("conversations", wait=wait),
            contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db,
        ):
            archive = Archive(store, db)
            try:
                yield archive
            finally:
                db.rollback()
                archive.settle()
    except sqlite3.Error as error:
        raise SlotfsError(
            f"Cannot use {path}: {error}. Free some room, or restore it from a backup. If you delete it,"
            f" delete {store.home}/{PAGES_FOLDER} too, or the next import repeats what is there."
        ) from None


class Archive:
    def __init__(self, store: Store, db: sqlite3.Connection) -> None:
        self.db, self.drafts = db, store.state / "conversations/drafts"
        self._top = Path(store.home, PAGES_FOLDER)
        self._names: dict[str, dict[str, list[str]]] = {}
        self._batch = ""
        self.drafted: set[tuple[str, str]] = set()
        """The conversations of this batch, with their missions. None may be drafted twice."""
        db.executescript(_SCHEMA)
        self.settle()
        db.execute("begin")

    def commit(self) -> None:
        if self._batch:
            self.db.execute("delete from batches")
            self.db.execute("insert into batches values (?)", (self._batch,))
        self.db.commit()
        self.settle()
        self.db.execute("begin")

    def settle(self) -> None:
        """Move the drafts that were committed into place, and delete the others."""
        for (batch,) in self.db.execute("select name from batches").fetchall():
            for draft in list(self.drafts.glob(f"{batch}/*/*/*")):
                page = self._top.joinpath(*draft.parts[-2:])
                if draft.parts[-3] == "new":
                    self._top.mkdir(0o700, exist_ok=True)
                    page.parent.mkdir(0o700, exist_ok=True)
                if draft.parts[-3] == "new" or page.exists():  # Or it was deleted while it grew.
                    draft.rename(page)
        shutil.rmtree(self.drafts, ignore_errors=True)
        self._batch, self.drafted = "", set()

    def first_name(self, mission: str) -> str:
        """The name in a mission's keys. Those are kept as digests, so a rename cannot change them."""
        row = self.db.execute("select first from first_names where mission = ?", (mission,)).fetchone()
        return str(row[0]) if row else mission

    def is_new(self, *key: str) -> bool:
        """Whether `key` has not been recorded before. It is now."""
        return self.db.execute("insert or ignore into seen values (?)", (_digest(key),)).rowcount == 1

    def has(self, *key: str) -> bool:
        return bool(self.db.execute("select 1 from seen where digest = ?", (_digest(key),)).fetchone())

    def forget(self, *key: str) -> None:
        self.db.execute("delete from seen where digest = ?", (_digest(key),))

    def _named(self, mission: str, conversation: str) -> list[str]:
        """The names that may be this conversation's. The record has none, since a title may be redacted."""
        if mission not in self._names:
            names = self._names[mission] = {}
            for name in os.listdir(self._top / mission) if (self._top / mission).is_dir() else ():
                names.setdefault(name[-11:-3].rpartition("-")[2], []).append(name)
        return self._names[mission].setdefault(pages.short_id(conversation).rpartition("-")[2], [])

    def find(self, mission: str, conversation: str) -> tuple[str, Head] | None:
        for name in self._named(mission, conversation):
            with contextlib.suppress(FileNotFoundError), open(self._top / mission / name, "rb") as file:
                head = pages.parse_head(decode(file.read(pages.LARGEST_HEAD)))
                if head.conversation == conversation:
                    return name, head
        return None

    def free_name(self, mission: str, head: Head) -> str:
        taken = self._named(mission, head.conversation)
        taken.append(
            next(name for n in itertools.count(1) if (name := pages.page_name(head, n)) not in taken)
        )
        return taken[-1]

    def draft(self, mission: str, name: str, head: Head, turns: IO[bytes], *, is_new: bool) -> None:
        """The page with this head, the turns that it has, and `turns`. Its mtime is the head's end."""
        self._batch = self._batch or os.urandom(8).hex()
        self.drafted.add((mission, head.conversation))
        path = f"{self.drafts}/{self._batch}/{'new' if is_new else 'grown'}/{mission}"
        os.makedirs(path, 0o700, exist_ok=True)
        with open(f"{path}/{name}", "wb") as draft:
            draft.write(pages.render_head(head).encode())
            if not is_new:
                with contextlib.suppress(FileNotFoundError), open(self._top / mission / name, "rb") as old:
                    old.seek(max(0, old.read(pages.LARGEST_HEAD).find(b"\n## ")))
                    shutil.copyfileobj(old, draft)
            turns.seek(0)
            shutil.copyfileobj(turns, draft)
            draft.flush()
            os.utime(draft.fileno(), (head.ended, head.ended))
            if not is_new:
                os.fsync(draft)  # It replaces turns whose transcript may be gone.


def _digest(key: tuple[str, ...]) -> int:
    data = "\0".join(key).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)

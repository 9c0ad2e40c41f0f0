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
from collections.abc import Iterable, Iterator
from pathlib import Path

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
            for change in ("new", "grown", "renamed"):
                for draft in list(self.drafts.glob(f"{batch}/{change}/*/*")):
                    self._apply(change, draft, self._top.joinpath(*draft.parts[-2:]))
        shutil.rmtree(self.drafts, ignore_errors=True)
        self._batch, self.drafted = "", set()

    def _apply(self, change: str, draft: Path, page: Path) -> None:
        if change == "new":
            self._top.mkdir(0o700, exist_ok=True)
            page.parent.mkdir(0o700, exist_ok=True)
        elif not page.exists():  # It was deleted meanwhile.
            return
        if change != "renamed":
            draft.rename(page)
        elif name := draft.read_bytes():
            page.rename(page.with_name(os.fsdecode(name)))
        else:
            page.unlink()

    def missions(self) -> list[str]:
        return sorted(os.listdir(self._top)) if self._top.is_dir() else []

    def first_name(self, mission: str) -> str:
        """The name in a mission's keys. Those are kept as digests, so a rename cannot change them."""
        row = self.db.execute("select first from first_names where mission = ?", (mission,)).fetchone()
        return str(row[0]) if row else mission

    def record(self, digests: Iterable[int]) -> None:
        self.db.executemany("insert or ignore into seen values (?)", zip(digests, strict=False))

    def has(self, *key: str) -> bool:
        return bool(self.db.execute("select 1 from seen where digest = ?", (digest_of(key),)).fetchone())

    def forget(self, *key: str) -> None:
        self.db.execute("delete from seen where digest = ?", (digest_of(key),))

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

    def free_name(self, mission: str, head: Head, own: str = "") -> str:
        """`own` is the name that the page has so far."""
        taken = self._named(mission, head.conversation)
        names = (pages.page_name(head, number) for number in itertools.count(1))
        taken.append(next(name for name in names if name == own or name not in taken))
        return taken[-1]

    def text_of(self, mission: str, name: str) -> str:
        with contextlib.suppress(FileNotFoundError):
            return decode((self._top / mission / name).read_bytes())
        return ""

    def _draft_path(self, change: str, mission: str, name: str, head: Head) -> Path:
        self._batch = self._batch or os.urandom(8).hex()
        self.drafted.add((mission, head.conversation))
        (folder := self.drafts / self._batch / change / mission).mkdir(0o700, parents=True, exist_ok=True)
        return folder / name

    def draft(self, mission: str, name: str, head: Head, turns: str, *, is_new: bool, appends: bool) -> None:
        """The page with this head and `turns`, after its own if it `appends`. Its mtime is the head's end."""
        with open(self._draft_path("new" if is_new else "grown", mission, name, head), "wb") as draft:
            draft.write(pages.render_head(head).encode())
            if appends:
                with contextlib.suppress(FileNotFoundError), open(self._top / mission / name, "rb") as old:
                    old.seek(max(0, old.read(pages.LARGEST_HEAD).find(b"\n## ")))
                    shutil.copyfileobj(old, draft)
            draft.write(turns.encode())
            draft.flush()
            os.utime(draft.fileno(), (head.ended, head.ended))
            if not is_new:
                os.fsync(draft)  # It replaces turns whose transcript may be gone.

    def rename(self, mission: str, name: str, head: Head, new_name: str) -> None:
        """With this batch. Without a `new_name`, the page is removed."""
        with open(self._draft_path("renamed", mission, name, head), "wb") as draft:
            draft.write(os.fsencode(new_name))
            draft.flush()
            os.fsync(draft)


def digest_of(key: tuple[str, ...]) -> int:
    data = "\0".join(key).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)

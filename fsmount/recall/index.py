"""A memory's search index, in SQLite's FTS5. It is a cache: whatever is wrong with it, it is made anew.

It picks notes, and parts of long notes and of conversations. Lines are then matched in those alone, which
keeps it small and quick. Everything here blocks.
"""

import contextlib
import hashlib
import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from fsmount.conversations.pages import Part, parse_head, parts_of, spoken
from fsmount.notes.front_matter import title_of
from fsmount.notes.terms import STOP_WORDS, folded, searchable, vocabulary_of
from fsmount.programs.entries import seconds
from fsmount.programs.transcripts import open_regular
from fsmount.recall.exchanges import files_changed_in
from fsmount.recall.forms import Term, forms_of, one_typo_from, stem_keys
from fsmount.recall.note_parts import LARGEST_WHOLE, parts_of_note
from fsmount.recall.periods import ALWAYS, Period
from fsmount.recall.ranking import (
    LOOSE_SHARE,
    Candidate,
    CorpusStats,
    Ranking,
    rank,
    rarity,
    units_of,
)
from fsmount.vfs.observers.contents import NoteEntry
from policy.notes.encoding import is_binary, legible
from policy.notes.templates import without_template
from policy.text import decode
from policy.units import DAY, KIB, MIB

# Raise it when the tables, `searchable`, `stem_keys`, `counts_as_note` or `title_of` change.
_FORMAT = 8
_WORDS = "content='', tokenize=\"porter unicode61 remove_diacritics 2 categories 'L* N* M*'\""
_SCHEMA = f"""
CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, stamp INTEGER, title TEXT,
    digest BLOB, offset INTEGER, size INTEGER, line INTEGER, heading TEXT, first REAL, last REAL
);
CREATE INDEX paths ON notes (path);
CREATE INDEX endings ON notes (substr(path, -11));
CREATE VIRTUAL TABLE words USING fts5(name, body, changed, {_WORDS});
CREATE TABLE vocabulary (key TEXT, word TEXT, PRIMARY KEY (key, word)) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT};
"""
# A table without content cannot delete. A note's old words stay, unreachable, until there are too many.
_MOST_OUTDATED = 2000
_BYTES_AT_ONCE = 2 * LARGEST_WHOLE
_MOST_NEARBY, _MOST_PARAMETERS, _MANY_HOLDERS = 1000, 900, 500
_MOST_OCCURRENCES = 1500
_MANY_FILES, _MERGED_PAGES = 10, 500
_SMALL = 4 * MIB
HEAD_BYTES = 4 * KIB
"""As much of a page as is read for its head."""
_PART = "offset, size, line, heading"
_TURN_TIME = re.compile(rb"^## \w+, (\S+ \S+) UTC", re.MULTILINE)
_BULLET_DATE = re.compile(rb"\((\d{4}-\d\d-\d\d)\)")


class IndexLost(OSError):
    """The index was missing, damaged or overgrown, and is empty now."""


class Found(NamedTuple):
    best: list[tuple[str, Part, float]]
    """Each with its path and its score, best first."""
    stats: CorpusStats


class Occurrences(NamedTuple):
    term: Term
    holders: float
    """How many files hold it."""
    parts: Sequence[tuple[bytes, int, float]]
    """Each with a key for its file, its id, and how strongly it holds the term, from 0 to 1."""


class _Stamp(NamedTuple):
    inode: int
    size: int
    changed_ns: int


class Index:
    def __init__(self, file: Path | None, pages: str | None = None) -> None:
        """Without a `file` it is in RAM. Given a folder of conversations, `pages`, it reads them itself."""
        self._file, self._pages = file, pages
        self._db: sqlite3.Connection | None = None
        self._stamp: _Stamp | None = None

    @property
    def is_at_hand(self) -> bool:
        """Whether it is small and open, so that a quick query costs less than handing it to a thread."""
        return bool(self._db and self._stamp and self._stamp.size <= _SMALL)

    def erase(self) -> None:
        self.close()
        for suffix in ("", "-journal") if self._file else ():
            Path(f"{self._file}{suffix}").unlink(missing_ok=True)

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None

    def rest(self) -> None:
        """Give up the file's descriptor and cache until the next use."""
        if self._file:
            self.close()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """Raises IndexLost, or OSError if no new one can be made either."""
        try:
            with self._connection() as db:
                if db.execute("PRAGMA user_version").fetchone()[0] != _FORMAT:
                    raise sqlite3.DatabaseError
                with db:
                    yield db
                return
        except sqlite3.Error:
            self.erase()
        try:
            with self._connection() as db:
                db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
        raise IndexLost

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """It stays open, since opening takes as long as a query. Anybody may delete or damage the file."""
        if self._file and self._stamp != _stamp_of(self._file):
            self.close()
        if self._db is None and self._file:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._db = self._db or _connect(self._file or ":memory:")
        try:
            yield self._db
        finally:
            self._stamp = _stamp_of(self._file) if self._file else None

    def stamps(self, top: str) -> dict[str, int]:
        """Of the files at or below `top`."""
        start = _stored(top)
        below = (start + b"/", start + b"0") if top else (b"", b"\xff" * 256)
        with self._opened() as db:
            rows = db.execute(
                "SELECT path, stamp FROM notes WHERE path = ? OR path BETWEEN ? AND ?", (start, *below)
            )
            return {_path(path): stamp for path, stamp in rows if not top or path != below[1]}

    def update(self, entries: Sequence[NoteEntry]) -> list[NoteEntry]:
        """Returns the long notes that it has only begun. Queries get a turn before it goes on."""
        unfinished = []
        with self._opened() as db:
            vocabulary: set[str] = set()
            for path, stamp, data in entries:
                start = self._first_change(db, path) if self._pages and stamp is not None else Part()
                rest = "FROM notes WHERE path = ? AND offset >= ?", (_stored(path), start.offset)
                unchanged = dict(db.execute(f"SELECT digest, id {rest[0]}", rest[1]).fetchall())
                db.execute(f"DELETE {rest[0]}", rest[1])
                db.execute("UPDATE notes SET stamp = ? WHERE path = ?", (stamp, _stored(path)))
                room = _BYTES_AT_ONCE
                for title, part, raw in self._parts(path, data, start) if stamp is not None else ():
                    # With the offset, so that equal parts of a note are told apart.
                    digest = _digest(title, raw if self._pages else b"%d %b" % (part.offset, raw))
                    if data and digest not in unchanged and (room := room - len(raw)) < 0:
                        db.execute("UPDATE notes SET stamp = 0 WHERE path = ?", (_stored(path),))
                        unfinished.append(NoteEntry(path, stamp, data))
                        break
                    row = (unchanged.pop(digest, None), _stored(path), stamp, title, digest, *part)
                    times = self._times(part, raw)
                    added = db.execute(f"INSERT INTO notes VALUES ({','.join('?' * 11)})", (*row, *times))
                    if title is not None and row[0] is None:
                        name, text = title if self._pages else name_of(path, title), decode(raw)
                        name = name if self._pages or not part.offset else ""
                        changed = " ".join(map(_file_term, files_changed_in(text))) if self._pages else ""
                        text = "\n".join(
                            (piece for piece, _ in spoken(text, part))
                            if self._pages
                            else without_template(text.split("\n"))
                        )
                        words = (added.lastrowid, searchable(name), searchable(text), changed)
                        db.execute(
                            "INSERT INTO words (rowid, name, body, changed) VALUES (?, ?, ?, ?)", words
                        )
                        vocabulary |= vocabulary_of(name, text)
            _add_words(db, vocabulary)
            if len(entries) >= _MANY_FILES:  # A query looks into each of the engine's segments.
                db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", [-_MERGED_PAGES])
            added, kept = db.execute("SELECT coalesce(max(id), 0), count(*) FROM notes").fetchone()
            if added - kept > kept + _MOST_OUTDATED:
                raise sqlite3.DatabaseError
        return unfinished

    def _times(self, part: Part, raw: bytes) -> tuple[float | None, float | None]:
        """Of a part's first and last turn, or of its oldest and newest dated bullet."""
        if not self._pages:
            days = list(filter(None, (seconds(decode(day)) for day in set(_BULLET_DATE.findall(raw)))))
            return (min(days) - DAY, max(days) + 2 * DAY) if days else (None, None)  # In any time zone.
        above = b"" if raw.startswith(b"## ") else part.heading.encode()
        found = list(map(decode, _TURN_TIME.findall(b"%b\n%b" % (above, raw))))
        return (seconds(f"{min(found)}Z"), seconds(f"{max(found)}Z")) if found else (None, None)

    def _first_change(self, db: sqlite3.Connection, path: str) -> Part:
        """The part of a page from which it has to be read again. One that has only grown keeps the rest."""
        query = "SELECT digest, offset, size, line, heading FROM notes WHERE path = ? ORDER BY offset"
        start = Part()
        with contextlib.suppress(OSError), open_regular(f"{self._pages}/{path}") as page:
            title = _title_of_page(page)
            for digest, *fields in db.execute(query, (_stored(path),)).fetchall():
                if digest != _digest(title, os.pread(page.fileno(), fields[1], fields[0])):
                    break
                start = Part(*fields)
        return start

    def _parts(self, path: str, data: bytes | None, start: Part) -> Iterator[tuple[str | None, Part, bytes]]:
        """Each with the file's title, or None if the file is not searched, and its own content."""
        if self._pages:
            with contextlib.suppress(OSError), open_regular(f"{self._pages}/{path}") as page:
                title = _title_of_page(page)
                page.seek(start.offset)
                yield from ((title, part, raw) for part, raw in parts_of(page, start))
        elif data is None or is_binary(data):
            yield None, Part(), b""
        else:
            title = None
            for part, raw in parts_of_note(data):
                text = legible(raw, with_notices=False)
                title = title_of(decode(text)) if title is None else title
                yield title, part, text

    def best(
        self, words: Sequence[str], limit: int, *, is_quick: bool = False, period: Period = ALWAYS
    ) -> Found:
        """A search that `is_quick` guesses at no word, and is not led by one that very many notes hold.

        The `period` narrows only conversations: a note's undated lines are as old as the file.
        """
        with self._opened() as db:
            (notes,) = db.execute("SELECT coalesce(max(id), 0) FROM notes").fetchone()
            terms = [_term(db, word, is_quick or not notes) for word in words]
            forms = frozenset().union(*(term.sure | term.loose for term in terms))
            has_any = bool(notes and forms and _holders(db, Term(forms)))
            holders = [_holders(db, term) if has_any else 0 for term in terms]
            if not any(holders):
                return Found([], CorpusStats(notes, holders, terms))
            parts = ["SELECT rowid, -bm25(words, 3, 1, 0) AS score FROM words(?)"]
            most = max(_MANY_HOLDERS, min(filter(None, holders), default=0)) if is_quick else notes
            leading = [term for term, held in zip(terms, holders, strict=True) if 0 < held <= most]
            values: list[object] = [_any(form for term in leading for form in term.sure)]
            # BM25 would give each loose form a rarity of its own, and add them up.
            for term, held in zip(terms, holders, strict=True):
                if term.loose:
                    parts.append("SELECT rowid, ? FROM words(?)")
                    values += LOOSE_SHARE * rarity(held, notes), f"{_any(term.loose)} NOT {_any(term.sure)}"
            query = f"""SELECT path, offset, size, line, heading, sum(score) AS total
                FROM ({" UNION ALL ".join(parts)} LIMIT -1) AS found CROSS JOIN notes ON id = found.rowid
                WHERE coalesce(last >= ? AND first < ?, TRUE)
                GROUP BY id ORDER BY total DESC, id DESC LIMIT ?"""
            rows = db.execute(query, (*values, *(period if self._pages else ALWAYS), limit)).fetchall()
            best = [(_path(path), Part(*part), score) for path, *part, score in rows]
            return Found(best, CorpusStats(notes, holders, terms))

    def occurrences(self, words: Sequence[str]) -> tuple[int, list[Occurrences]]:
        """The number of files, and where each word is. In a large index, the commonest are only counted."""
        # BM25 over its own limit leaves how often a part holds the term, for its length.
        query = """SELECT path, id, bm25(words, 1, 0.6, 0) / bm25(words, 1e9, 1e9, 1e9)
            FROM words(?) CROSS JOIN notes ON id = words.rowid"""
        with self._opened() as db:
            files, parts = db.execute("SELECT count(DISTINCT path), max(id) FROM notes").fetchone()
            terms, found, room = [_term(db, word, True) for word in words], {}, _MOST_OCCURRENCES
            # In a small index, reading all is quicker than counting first.
            is_small = (parts or 0) * len(terms) <= 4 * room
            counts = {term: 1 if is_small else _holders(db, term) for term in terms}
            for term, count in sorted(counts.items(), key=lambda item: item[1]):
                if count and (room := room - count) >= 0:
                    rows = db.execute(query, [_any(term.sure)]).fetchall()
                    found[term] = Occurrences(term, len({path for path, _, _ in rows}), rows)
                else:
                    found[term] = Occurrences(term, count * files / (parts or 1), [])
            return files, [found[term] for term in terms]

    def parts(self, ids: Sequence[int]) -> dict[int, tuple[str, Part, float]]:
        """Each with its file's path, and the time of its last turn."""
        with self._opened() as db:
            query = f"SELECT id, path, last, {_PART} FROM notes WHERE id IN ({','.join(map(str, ids))})"
            return {
                one: (_path(path), Part(*part), last or 0) for one, path, last, *part in db.execute(query)
            }

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Of a conversation's page. Nothing if it has gone."""
        with contextlib.suppress(OSError), open_regular(f"{self._pages}/{path}") as page:
            return os.pread(page.fileno(), size, offset)
        return b""

    def newest(self, period: Period, changed: str = "") -> list[tuple[str, Part]]:
        """The parts with a turn or a dated bullet in the period, newest first. Or only those that have
        `changed` a file of this name."""
        source = "words(?) CROSS JOIN notes ON id = words.rowid" if changed else "notes"
        query = (
            f"SELECT path, {_PART} FROM {source} WHERE last >= ? AND first < ? ORDER BY last DESC, id DESC"
        )
        with self._opened() as db:
            rows = db.execute(query, (*[f"changed: {_file_term(changed)}"] * bool(changed), *period))
            return [(_path(path), Part(*part)) for path, *part in rows]

    def ending_in(self, end: str) -> list[str]:
        with self._opened() as db:
            query = "SELECT DISTINCT path FROM notes WHERE substr(path, -11) = ? AND substr(path, ?) = ?"
            rows = db.execute(query, (_stored(end)[-11:], -len(_stored(end)), _stored(end)))
            return [_path(path) for (path,) in rows]

    def titles(self) -> list[tuple[str, str]]:
        """Of all notes, by path."""
        with self._opened() as db:
            rows = db.execute("SELECT DISTINCT path, title FROM notes WHERE title NOT NULL ORDER BY path")
            return [(_path(path), title) for path, title in rows]


def _file_term(path: str) -> str:
    """One word for a file's name, whatever signs it has."""
    return hashlib.sha1(_stored(os.path.basename(path))).hexdigest()[:12] + "0"


def _title_of_page(page: IO[bytes]) -> str:
    return parse_head(decode(os.pread(page.fileno(), 1024, 0))).title


def _digest(title: str | None, content: bytes) -> bytes:
    return hashlib.sha1(f"{title}\n".encode() + content).digest()[:8]


def _stamp_of(file: Path) -> _Stamp | None:
    try:
        return _Stamp((st := file.stat()).st_ino, st.st_size, st.st_ctime_ns)
    except FileNotFoundError:
        return None


def _add_words(db: sqlite3.Connection, words: Collection[str]) -> None:
    insert = "INSERT OR IGNORE INTO vocabulary VALUES (?, ?)"
    new = [word for word in sorted(words) if db.execute(insert, (folded(word), word)).rowcount]
    db.executemany(insert, stem_keys(new))


def _holders(db: sqlite3.Connection, term: Term) -> int:
    count: int = db.execute("SELECT count(*) FROM words(?)", [_any(term.sure | term.loose)]).fetchone()[0]
    return count


def _term(db: sqlite3.Connection, word: str, is_quick: bool) -> Term:
    def starting_with(start: str) -> list[str]:
        query = "SELECT word FROM vocabulary WHERE key BETWEEN ? AND ? ORDER BY length(key) LIMIT ?"
        return [word for (word,) in db.execute(query, (start, start + "\U0010ffff", _MOST_NEARBY))]

    if is_quick:  # The engine itself knows English endings.
        return Term(frozenset([word]) if word.isascii() else forms_of(word, starting_with).sure)
    term = forms_of(word, starting_with)
    query = "SELECT 1 FROM words(?) AS found CROSS JOIN notes ON id = found.rowid LIMIT 1"
    if db.execute(query, (_any(term.sure),)).fetchone():
        return term._replace(guessed=frozenset(), is_found=True)
    typos, meant = list(one_typo_from(word)), set[str]()
    for at in range(0, len(typos), _MOST_PARAMETERS):
        some = typos[at : at + _MOST_PARAMETERS]
        query = f"SELECT key, word FROM vocabulary WHERE key IN ({','.join('?' * len(some))})"
        meant.update(key for key, known in db.execute(query, some) if key == folded(known))
    return term._replace(guessed=term.guessed | (meant - STOP_WORDS))


def name_of(path: str, title: str) -> str:
    """What counts as a note's name."""
    stem = path.rpartition(".")[0] if "." in path.rpartition("/")[2][1:] else path
    return f"{stem.encode(errors='replace').decode()} {title}"


def lines_matching(lines: Sequence[str], terms: Sequence[Term]) -> list[dict[int, float]]:
    """For each term, the indices of the lines that hold it, and how much each counts."""
    with contextlib.closing(_connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE lines USING fts5(body, detail=none, columnsize=0, {_WORDS})")
        db.executemany("INSERT INTO lines (rowid, body) VALUES (?, ?)", enumerate(map(searchable, lines)))

        def holding(forms: Collection[str]) -> Iterator[int]:
            for form in forms:
                with contextlib.suppress(sqlite3.OperationalError):  # It splits a few that Python does not.
                    yield from (row for (row,) in db.execute("SELECT rowid FROM lines(?)", (_any([form]),)))

        return [
            dict.fromkeys(holding(term.loose), LOOSE_SHARE) | dict.fromkeys(holding(term.sure), 1.0)
            for term in terms
        ]


def _any(words: Iterable[str]) -> str:
    return "(" + " OR ".join(f'"{word}"' for word in sorted(words)) + ")"


def _connect(file: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(file, check_same_thread=False)
    try:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY")
    except sqlite3.Error:
        db.close()
        raise
    return db


def _stored(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _path(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")


def ranked_lines(notes: Sequence[Candidate], stats: CorpusStats) -> Ranking:
    units = units_of(notes)
    lines = [notes[unit.note].name if unit.line < 0 else notes[unit.note].lines[unit.line] for unit in units]
    return rank(notes, units, lines_matching(lines, stats.terms), stats)

"""How well recall finds the answers in `labelled_notes.toml`, against plain FTS5 over windows of lines."""

import contextlib
import json
import re
import sqlite3
import tomllib
from pathlib import Path
from statistics import mean

from benchmarks.rigs import Slotfs, print_table
from fsmount.notes.terms import STOP_WORDS


def relevance(top, rounds):
    labelled = tomllib.loads(Path(__file__).with_name("labelled_notes.toml").read_text())
    notes, questions, ours = labelled["notes"], labelled["questions"], Slotfs(top)
    with ours.mounted(), contextlib.closing(_windows(notes)) as db:
        for path, text in notes.items():
            (ours.memory / path).parent.mkdir(exist_ok=True)
            (ours.memory / path).write_text(text)

        def recall(query):
            hits = json.loads(ours.call("recall", "--json", "--", query))["hits"]
            return [(hit["path"], hit["text"]) for hit in hits]

        def plain(query):
            words = (word for word in re.findall(r"\w+", query.lower()) if word not in STOP_WORDS)
            match = " OR ".join(f'"{word}"' for word in words)
            return db.execute("SELECT path, body FROM windows(?) ORDER BY rank", (match,)).fetchall()

        rows = [["slotfs", *_scores(recall, questions)], ["FTS5 windows", *_scores(plain, questions)]]
    print_table(
        ["", "the file is first", "among the first five", "the line is in the first three hits"], rows
    )


def _windows(notes):
    """Each line with its neighbours and its note's first line."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE windows USING fts5(path UNINDEXED, body, tokenize='porter unicode61')")
    for path, text in notes.items():
        title, *lines = text.splitlines()
        for at in range(len(lines)):
            window = "\n".join([title, *lines[max(at - 1, 0) : at + 2]])
            db.execute("INSERT INTO windows VALUES (?, ?)", (path, window))
    return db


def _scores(search, questions):
    rows = []
    for query, path, *pieces in questions:
        hits = search(query)
        files = list(dict.fromkeys(found for found, _ in hits))
        shown = "\n".join(text for found, text in hits[:3] if found == path)
        rows.append((path in files[:1], path in files[:5], mean(piece in shown for piece in pieces)))
    return [float(mean(column)) for column in zip(*rows, strict=True)]

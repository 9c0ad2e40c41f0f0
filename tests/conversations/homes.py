"""A home folder with transcripts in it, and a store to import them into. No mount is needed."""

import contextlib
import json
import math
import sqlite3
from pathlib import Path

from backends.store import Store
from fsmount.conversations.importer import import_conversations
from fsmount.conversations.pages import blocks_in, turn_at, turns_in
from fsmount.conversations.scope import Scope

RECORDED = Path(__file__).with_name("recorded")
"""What the pinned programs wrote, by program, without the dot of the first folder."""
RECORDED_HOME = "/home/user"
SHOP, BANK = f"{RECORDED_HOME}/shop", f"{RECORDED_HOME}/bank"
TIME = "2026-01-02T03:04:05.000Z"
DIALOGUE = [
    ("user", "Why does the deploy fail?"),
    ("agent", "Zebras need the VPN."),
    ("user", "And okapis?"),
    ("agent", "Okapis do not."),
    ("user", "And giraffes?"),
    ("agent", "Giraffes neither."),
]
FORK = [("user", "And lions?"), ("agent", "Lions do.")]
FORKING = ("claude", "codex", "opencode")


def dialogue(page):
    """Each quoted line, with its speaker."""
    turns, lines = turns_in(page), enumerate(page.split("\n"), 1)
    return [(turn_at(turns, number).speaker, line[2:]) for number, line in lines if line.startswith("> ")]


def calls(page):
    return [line[2:] for line in page.partition("\n## ")[2].split("\n") if line.startswith("- ")]


def assert_is_the_scripted_conversation(name, pages, folder):
    first, *forks = sorted(pages, key=len, reverse=True)
    reports = [block.text for block in blocks_in(first) if block.kind == "subagent"]
    assert [line for line in dialogue(first) if line[1] not in reports] == DIALOGUE
    assert len(reports) == 1 or name == "codex"  # It may end before its subagent does.
    assert [dialogue(fork) for fork in forks] == [FORK] * (name in FORKING)
    subjects = [call.partition(": ")[2].strip("`") for call in calls(first)]
    assert subjects[:2] == ["echo output-$((6 * 7))", f"{folder}/plan.md"]
    assert ["errand" in subjects[2], *subjects[3:]] == [True, "true"]


def claude(text, kind="user", **fields):
    record = {"type": kind, "uuid": str(text)[:99], "timestamp": TIME, "cwd": SHOP, "version": "2.0.1"}
    return record | {"message": {"role": kind, "content": text}} | fields


class Home:
    def __init__(self, root):
        self.root, self.store = root, Store(str(root / "store"))
        self.environment = {"HOME": str(root)}

    def append(self, path, *records):
        (path := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            file.writelines(
                one if isinstance(one, bytes) else f"{json.dumps(one)}\n".encode() for one in records
            )
        return path

    def claude(self, *records, name="0123456789"):
        records = (claude(record) if isinstance(record, str) else record for record in records)
        return self.append(f".claude/projects/any/{name}.jsonl", *records)

    def recorded(self, name):
        """Yields after each line that it copies."""
        for source in sorted((RECORDED / name).rglob("*"), key=lambda path: b"lions" in _bytes(path)):
            path = self.root / f".{source.relative_to(RECORDED / name)}"
            if source.suffix == ".sql":
                path.parent.mkdir(parents=True)
                with contextlib.closing(sqlite3.connect(path.with_suffix(".db"))) as db:
                    db.executescript(source.read_text())
            elif source.is_file():
                for line in source.read_bytes().splitlines(keepends=True):
                    yield self.append(path, line)

    def take(self, lifetime=math.inf, dry_run=False, **scope):
        scope = Scope(
            lambda folder, time: {SHOP: "shop", BANK: "bank"}.get(folder), lambda mission: lifetime
        )._replace(**scope)
        return import_conversations(self.store, self.environment, scope, dry_run=dry_run)

    def paths(self, mission="shop"):
        return sorted(self.root.glob(f"store/conversations/{mission}/*"))

    def pages(self, mission="shop"):
        return [path.read_text() for path in self.paths(mission)]

    def said(self, mission="shop"):
        return [text for page in self.pages(mission) for _, text in dialogue(page)]


def _bytes(path):
    return path.read_bytes() if path.is_file() else b""

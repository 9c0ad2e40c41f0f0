import random

import pytest

from fsmount.history.blame import Blame, numbered
from fsmount.history.lines import Texts
from policy.addresses import Address
from policy.callers import Author
from policy.edits import Kind
from policy.versions import Action, Version


@pytest.mark.parametrize("seed", range(30))
def test_each_line_leads_to_the_run_that_wrote_it(seed):
    """Runs append, insert, shuffle, delete, write a deleted line again, and move lines between notes."""
    chance, versions, contents = random.Random(seed), [], {}
    files, writers, gone = {"a.md": [], "b.md": []}, {}, []

    def record(run, path, action):
        contents[number := len(versions) + 1] = text = b"".join(line + b"\n" for line in files[path])
        author = Author("agent", "m", str(run))
        versions.append(
            Version(
                number, Address("shared/n"), path, run * 60, author, action, Kind.FILE, 0, len(text), number
            )
        )

    for path in files:
        record(0, path, Action.CREATE)
    for run in range(1, 60):
        path, other = chance.sample(sorted(files), 2)
        lines, act = files[path], chance.choice(["append", "append", "insert", "shuffle", "delete", "move"])
        if act in ("append", "insert"):
            line = gone.pop() if gone and chance.random() < 0.5 else b"- fact %d" % run
            lines.insert(len(lines) if act == "append" else chance.randint(0, len(lines)), line)
            writers[line] = str(run)
        elif act == "shuffle":
            chance.shuffle(lines)
        elif lines:
            (gone if act == "delete" else files[other]).append(lines.pop(chance.randrange(len(lines))))
            if act == "move":
                record(run, other, Action.APPEND)
        record(run, path, Action.APPEND if act == "append" else Action.WRITE)

    texts = Texts(versions, {}, lambda version: contents[version.id])
    for *_, last in texts.pasts.values():
        lines = numbered(texts.text(last))[:-1]
        together = Blame(texts).of(last, lines)
        for line in lines:
            assert together[line][0].version.author.run == writers[line[0]]
            assert Blame(texts).of(last, [line]) == {line: together[line]}

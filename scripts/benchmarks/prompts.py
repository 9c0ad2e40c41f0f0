"""A query and a prompt's hook, beside many conversations."""

import contextlib
import json
import os
import random
import sys
import tomllib
from pathlib import Path
from statistics import mean, median

from benchmarks.conversations import Talk
from benchmarks.rigs import SLOTFS, print_table, timed
from tests.support.site import Site


def prompts(top, rounds):
    number, chance = int(os.environ.get("CONVERSATIONS", 5000)), random.Random(1)
    labelled = tomllib.loads(Path(__file__).with_name("labelled_notes.toml").read_text())
    with contextlib.closing(Site(top, seconds=7200)) as site:
        site.mount().undeclare_work().slotfs("init")
        talk, transcripts = Talk(site.work), site.root / ".claude/projects/work"
        for path, text in labelled["notes"].items():
            (note := site.tree / "missions/work" / path).parent.mkdir(exist_ok=True)
            note.write_text(text)

        def seconds(*command, **options):
            return timed(lambda: site.call(command, status=None, **options))

        def hook(prompt):
            given = json.dumps({"session_id": "bench", "cwd": str(site.work), "prompt": prompt})
            return seconds(SLOTFS, "hook", "claude", "prompt", input=given)

        def is_first(query, path):
            return [hit["path"] for hit in site.json("recall", query)["hits"][:1]] == [path]

        def row():
            hook("Hello")  # The first brings the context.
            samples = []
            for line in chance.choices(talk.lines, k=5 * rounds):
                words = sorted(line.split(), key=len)[-4:]
                grep = seconds("rg", "-ic", *(f"-e{word}" for word in words), transcripts)
                python = seconds(sys.executable, "-c", "pass")
                query = seconds(SLOTFS, "recall", *words)
                samples.append((query * 1000, grep / query, hook("Go on") / python, hook(line) / python))
            first = mean(is_first(query, path) for query, path, *_ in labelled["questions"])
            return [*map(median, zip(*samples, strict=True)), float(first)]

        talk.write(transcripts, 1)
        site.slotfs("import")
        rows = [[1, *row()]]
        talk.write(transcripts, number - 1)
        site.slotfs("import", timeout=None)
        rows.append([number, *row()])
    hooks = ["the hook for `Go on`, python -c pass = 1", "for twelve words"]
    print_table(
        ["conversations", "`recall`, ms", "`rg -ic`, `recall` = 1", *hooks, "the note is first"], rows
    )

import json
import re

import pytest

from tests.conversations.homes import claude


@pytest.fixture
def shop(site):
    """A site whose working folder is the project `shop`."""
    site.sh("""git init -q -b main; mkdir src lib; echo a >src/auth.py; echo b >lib/b.py; echo c >src/keep.py
        git add .; git commit -qm first; slotfs init shop""")
    site.memory = site.tree / "missions/shop"
    return site


def converse(site, run, script, *said):
    """A run of a stand-in for Claude Code, whose transcript has these prompts and answers in turns."""
    transcripts = site.root / ".claude/projects" / re.sub("[^a-zA-Z0-9]", "-", str(site.work))
    records = (
        claude(text, ("user", "assistant")[at % 2], cwd=str(site.work), timestamp=None)
        for at, text in enumerate(said)
    )
    (site.work / "records").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    (program := site.work / "claude").write_text(
        f"#!/bin/sh\nmkdir -p {transcripts}\ncat records >>{transcripts}/{run}.jsonl\n{script}\n"
    )
    program.chmod(0o755)
    return site.slotfs("run", "--id", run, "--", program)

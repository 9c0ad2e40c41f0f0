"""`why` on one line of a note with 5,000 versions, beside `git blame -L` on the same history."""

import json
import random
import subprocess
from statistics import median

from benchmarks.rigs import Slotfs, print_table, timed

_VERSIONS, _LINES = 5000, 100
_LINE = "- Fact {} is about as long as the bullets that agents write, give or take a word\n"


def _edited():
    """Each version rewrites one line, but never the first."""
    lines, chance = list(map(_LINE.format, range(_LINES))), random.Random(1)
    for number in range(_LINES, _LINES + _VERSIONS):
        lines[at := chance.randrange(1, _LINES)] = _LINE.format(number)
        yield "".join(lines), at + 1


def _grown():
    text = ""
    for number in range(_VERSIONS):
        yield (text := text + _LINE.format(number)), number + 1


def _record(ours, repository, name, versions):
    """In both. Returns the number of the newest line."""
    with subprocess.Popen(["git", "-C", repository, "fast-import", "--quiet"], stdin=subprocess.PIPE) as git:
        for number, (text, newest) in enumerate(versions):
            (ours.memory / name).write_text(text)
            commit = f"commit refs/heads/{name}\ncommitter a <a@example.com> {10**9 + number} +0000\ndata 0\n"
            git.stdin.write(f"{commit}M 644 inline note\ndata {len(text)}\n{text}\n".encode())
            line = newest
    subprocess.run(["git", "-C", repository, "gc", "--quiet"], check=True)
    assert len(json.loads(ours.call("log", f"shared/notes/{name}", "--json"))) >= _VERSIONS
    return line


def why(top, rounds):
    rows = []
    for name, versions in (("edited", _edited()), ("grown", _grown())):
        subprocess.run(["git", "init", "-q", repository := top / f"{name}.git"], check=True)
        with Slotfs(top / name).mounted() as ours:
            for age, line in (("newest", _record(ours, repository, name, versions)), ("oldest", 1)):
                blame = ["git", "-C", repository, "blame", f"-L{line},{line}", name, "--", "note"]
                ways = (
                    lambda asked=f"shared/notes/{name}:{line}": ours.call("why", asked),
                    lambda blame=blame: subprocess.run(blame, check=True, capture_output=True),
                )
                own, peer = map(median, zip(*(map(timed, ways) for _ in range(rounds)), strict=True))
                rows.append([f"{name}, {age} line", own, f"{peer:.3f}", own / peer])
    print_table(["5,000 versions", "`why`, s", "`git blame`, s", "`git blame` = 1"], rows)

"""A memory that is shared through git, against a local one and against git itself."""

import subprocess
import time
from collections import defaultdict
from statistics import median

from benchmarks.rigs import Slotfs, print_table, timed

_BRANCH = "slotfs/missions/work"
_IDENTITY = {f"GIT_{who}_{part}": "bench" for who in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
# Stands for ssh to a server nearby: a connection costs this many seconds, and nothing after that.
_SSH = '#!/bin/sh\nsleep {}\nfor command; do :; done\nexec sh -c "$command"\n'


def _history(count):
    """For fast-import: a note and a commit each."""
    for number in range(count):
        yield f"commit refs/heads/{_BRANCH}\n"
        yield f"committer T <t@example.com> {1_700_000_000 + number} +0000\ndata 0\n"
        yield f"from refs/heads/{_BRANCH}^0\n" * (number == 0)
        yield f"M 644 inline notes/{number // 100}/{number}.md\ndata <<END\nNote {number}\nEND\n"


def _measure(top, count, connection, rounds):
    ours, bare, clone = Slotfs(top), top / "origin.git", top / "clone"
    (ssh := top / "ssh").write_text(_SSH.format(connection))
    ssh.chmod(0o755)
    ours.env |= _IDENTITY | {"HOME": str(top), "GIT_SSH": str(ssh), "GIT_SSH_VARIANT": "simple"}
    url = f"bench.invalid:{bare}" if connection else bare

    def git(*arguments, folder=clone, **options):
        subprocess.run(
            ["git", "-C", folder, *arguments], env=ours.env, check=True, capture_output=True, **options
        )

    git("init", "--bare", bare, folder=top)
    seconds = defaultdict(list)
    with ours.mounted():
        ours.call("share", "--git", url, "--yes")
        git("fast-import", folder=bare, input="".join(_history(count)).encode())
        first = timed(lambda: ours.call("sync"))
        git("clone", "--branch", _BRANCH, url, clone, folder=top)
        git("config", "pull.rebase", "true")
        time.sleep(5 + count / 1000)  # For the search index and the scan for secrets.
        for number in range(rounds):
            seconds["sync"].append(timed(lambda: ours.call("sync")))
            seconds["fetch"].append(timed(lambda: git("fetch")))
            for name, slot in (("local", "me"), ("shared", "memory")):
                fact = ("remember", f"Fact {number}", "--slot", slot)
                seconds[name].append(timed(lambda fact=fact: ours.call(*fact)))
            seconds["send"].append(timed(lambda: ours.call("sync")))
            pull = timed(lambda: git("pull"))
            with (clone / "memory.md").open("a") as notes:
                notes.write(f"- By hand {number}\n")
            git("commit", "--all", "--message", "A line")
            seconds["pull and push"].append(pull + timed(lambda: git("push")))
            seconds["receive"].append(timed(lambda: ours.call("sync")))
        assert (ours.tree / "missions/work/memory.md").read_text().count("\n- ") == 2 * rounds
    took = {name: median(samples) for name, samples in seconds.items()}
    pairs = (("shared", "local"), ("sync", "fetch"), ("send", "pull and push"), ("receive", "pull and push"))
    cells = (f"{took[one] / took[peer]:.2f} ({took[one] * 1000:.0f} ms)" for one, peer in pairs)
    return [f"{count:,}", f"{connection * 1000:.0f} ms" if connection else "a path", *cells, first]


def git(top, rounds):
    headings = ["notes and commits", "connection", "remember, local = 1", "sync of nothing, fetch = 1"]
    headings += ["sending a line, pull + push = 1", "receiving one", "taking all in, s"]
    settings = [(count, connection) for count in (10, 10_000) for connection in (0, 0.05)]
    print_table(headings, [_measure(top / str(at), *one, rounds) for at, one in enumerate(settings)])

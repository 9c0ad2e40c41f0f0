"""Every figure is a ratio to a peer, measured in turns in one run so that a drifting machine cancels out."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from benchmarks import (
    agents,
    commands,
    conversations,
    daemon,
    files,
    floor,
    git,
    hooks,
    prompts,
    recall,
    release,
    relevance,
    remote,
    restarts,
    scale,
    undo,
    why,
)
from tests.support.site import Site

PARTS = {
    "files": files.workloads,
    "parallel": files.parallel,
    "release": lambda top, rounds: release.release(top, rounds, os.path.abspath(options.against)),
    "paused": files.paused,
    "counts": files.counts,
    "floor": floor.floor,
    "restart": restarts.restart,
    "stalls": restarts.stalls,
    "latency": daemon.latency,
    "idle": daemon.idle,
    "commands": commands.commands,
    "agents": agents.agents,
    "scale": scale.scale,
    "undo": undo.undo,
    "why": why.why,
    "recall": recall.recall,
    "relevance": relevance.relevance,
    "conversations": conversations.conversations,
    "prompts": prompts.prompts,
    "hooks": hooks.hooks,
    "remote": remote.remote,
    "git": git.git,
}

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
parser.add_argument("--rounds", type=int, default=9, help="each figure is the median of this many")
parser.add_argument("--dir", default=Path.home(), help="a folder on the disk to measure, outside /tmp")
parser.add_argument(
    "--against", metavar="COMMAND", help="for `release`: the path of another release's slotfs"
)
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {', '.join(unknown)}")
if not options.against:
    if "release" in options.parts:
        parser.error("`release` needs --against")
    del PARTS["release"]

Site.forks = False  # Commands start as they do for a user.
print(f"Linux {platform.release()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for part in options.parts or PARTS:
    print(f"\n## {part}\n", flush=True)
    with tempfile.TemporaryDirectory(dir=options.dir, prefix="slotfs-bench-") as top:
        PARTS[part](Path(top), options.rounds)

"""What `slotfs agent` costs the real programs, against the tests' scripted model."""

import contextlib
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.rigs import SLOTFS, print_table, timed
from tests.programs.real.rig import HEADLESS, Rig

_PACKAGES = ["rich", "pydantic", "trio", "psutil"]
# Stands in for a program that runs pip, and reports how long that took.
_TIMED_INSTALL = """#!/bin/bash
rm -rf installed
TIMEFORMAT=%R
{{ time {python} -m pip install -qq --no-index --find-links {wheels} --target installed {packages}; }} 2>&1
"""


def agents(top, rounds):
    with contextlib.closing(Rig(top, seconds=3600)) as rig, tempfile.TemporaryDirectory() as temporary:
        rig.variables["CLAUDE_CODE_TMPDIR"] = temporary  # Its usual one may be the tests' user's.
        project = rig.project("project")
        rig.script()
        _starts(rig, project, rounds)
        _pip_install(rig, project, rounds)


def _starts(rig, project, rounds):
    def seconds(*command):
        return timed(lambda: rig.call(rig.isolated(*command), cwd=project))

    def python():
        return timed(lambda: subprocess.run([sys.executable, "-c", "pass"], check=True, capture_output=True))

    rows = []
    for name, headless in HEADLESS.items():
        for label, arguments in (("`--version`", ["--version"]), ("one turn, headless", headless)):
            samples = [
                (seconds(name, *arguments), seconds(SLOTFS, "agent", name, "--", *arguments), python())
                for _ in range(rounds)
            ]
            alone, ours, unit = map(median, zip(*samples, strict=True))
            rows.append([f"{name}, {label}", round(alone * 1000), round(ours * 1000), (ours - alone) / unit])
    print_table(["", "alone, ms", "under `agent`, ms", "added, python -c pass = 1"], rows)


def _pip_install(rig, project, rounds):
    wheels = rig.root / "wheels"
    subprocess.run([sys.executable, "-m", "pip", "download", "-qq", "--dest", wheels, *_PACKAGES], check=True)
    script = _TIMED_INSTALL.format(python=sys.executable, wheels=wheels, packages=" ".join(_PACKAGES))
    stand_in = rig.put("bin/claude", script)
    stand_in.chmod(0o755)
    rig.variables["PATH"] = f"{stand_in.parent}:/usr/bin:/bin"
    commands = {
        "outside": [stand_in],
        "under `agent`": [SLOTFS, "agent", "claude"],
        "under `run`": [SLOTFS, "run", stand_in],
    }
    samples = [
        [float(rig.call(rig.isolated(*command), cwd=project).stdout) for command in commands.values()]
        for _ in range(rounds)
    ]
    seconds = [median(column) for column in zip(*samples, strict=True)]
    print_table(
        ["pip install", "s", "outside = 1"],
        [[name, time, time / seconds[0]] for name, time in zip(commands, seconds, strict=True)],
    )

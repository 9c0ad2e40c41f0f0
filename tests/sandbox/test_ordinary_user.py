import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.site import CHECKOUT


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "tests",
    [
        ["tests/sandbox/test_isolation.py", "-k", "not fifty"],
        [
            "tests/runs/test_run.py",
            "tests/daemon/test_daemon.py",
            "tests/learning/test_git.py",
            "tests/history/test_awkward_trees.py",
            "-k",
            "no_mode or follows_the_branch or resumed or writable or crash or first_start",
        ],
        [
            "tests/fuse/test_posix.py",
            "tests/fuse/test_programs.py",
            "tests/runs/test_sweep.py",
            "-k",
            "not (plain or huge or venv or appenders or listing or (remote and programs))",
        ],
        ["tests/daemon/test_restarts.py", "-k", "goes_on_working or keeper or service_manager"],
    ],
    ids=["isolation", "runs and crashes", "files", "restarts"],
)
def test_it_holds_without_root(tests):
    with tempfile.TemporaryDirectory(dir="/home" if os.getuid() == 0 else Path.home()) as home:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--basetemp={home}/t",
            *tests,
        ]
        done = subprocess.run(
            [CHECKOUT / "tests/support/as-ordinary-user", home, *command],
            cwd=CHECKOUT,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr

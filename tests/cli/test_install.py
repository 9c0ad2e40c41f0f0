import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.site import CHECKOUT

AS_A_NEWCOMER = """
cd ~
"$UV" tool install --quiet --no-config --offline --no-index --find-links "$WHEELS" --python "$PYTHON" slotfs
PATH=~/.local/bin:/usr/bin:/bin
trap 'slotfs unmount --yes' EXIT
timeout 60 slotfs mount
timeout 60 slotfs run -- slotfs remember "it works"
tail -n 1 "agent-memory/missions/$(basename $HOME)/memory.md"
slotfs keygen key 2>&1 || true
"""


@pytest.mark.timeout(400)
def test_the_wheel_installs_mounts_and_runs_for_an_ordinary_user():
    beside = "/home" if os.getuid() == 0 else Path.home()
    with tempfile.TemporaryDirectory(dir=beside) as home, tempfile.TemporaryDirectory() as wheels:
        os.chmod(wheels, 0o755)
        build = ["pip", "wheel", "-qq", "--constraint", "scripts/constraints.txt", "--wheel-dir", wheels, "."]
        subprocess.run([sys.executable, "-m", *build], cwd=CHECKOUT, check=True)
        uv, python = Path(sys.executable).with_name("uv"), os.path.realpath(sys.executable)
        done = subprocess.run(
            [
                CHECKOUT / "tests/support/as-ordinary-user",
                home,
                python,
                "-c",
                f"import os; os.execvp('bash', ['bash', '-euc', {AS_A_NEWCOMER!r}])",
            ],
            cwd=CHECKOUT,
            env={"PATH": os.environ["PATH"], "UV": str(uv), "WHEELS": wheels, "PYTHON": python},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ") it works\n" in done.stdout
    assert "needs the extra `remote`" in done.stdout

import contextlib
import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.support.site import SLOTFS, Site


@pytest.fixture
def home():
    """A site outside /tmp, which a run does not see."""
    with (
        tempfile.TemporaryDirectory(dir="/home" if os.getuid() == 0 else Path.home()) as top,
        contextlib.closing(Site(top)) as site,
    ):
        site.env = {k: v for k, v in site.env.items() if not re.match("(?i)npm_|pip_|uv_|cargo_|go", k)}
        site.env["PATH"] = f"{Path(SLOTFS).parent}:/usr/bin:{site.env['PATH']}"
        site.env["PNPM_HOME"] = f"{top}/.cache/pnpm-home"  # Where pnpm is installed, a run makes this folder.
        yield site.mount()

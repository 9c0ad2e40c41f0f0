import tempfile
from pathlib import Path

import pytest


@pytest.fixture(params=["plain folder", "scratchpad", "memory"])
def kind(request):
    return request.param


@pytest.fixture
def folder(kind, common, tmp_path):
    """The plain folder shows that a check asks for no more than Linux gives."""
    if kind == "plain folder":
        return tmp_path
    return Path(
        tempfile.mkdtemp(dir=common.notes if kind == "memory" else common.tree / "scratchpads/default")
    )

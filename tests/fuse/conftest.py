import tempfile
from pathlib import Path

import pytest

PLACES = {
    "scratchpad": ("common", "scratchpads/default"),
    "memory": ("common", "shared/notes"),
    "git memory": ("elsewhere", "shared/private"),
    "remote memory": ("elsewhere", "shared/notes"),
}


@pytest.fixture(params=["plain folder", *PLACES])
def kind(request):
    return request.param


@pytest.fixture
def folder(kind, request, tmp_path):
    """The plain folder shows that a check asks for no more than Linux gives."""
    if kind == "plain folder":
        return tmp_path
    site, address = PLACES[kind]
    return Path(tempfile.mkdtemp(dir=request.getfixturevalue(site).tree / address))

import contextlib

import pytest

from tests.programs.real.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with contextlib.closing(Rig(tmp_path)) as made:
        yield made

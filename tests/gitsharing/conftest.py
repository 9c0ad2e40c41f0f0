import contextlib

import pytest

from tests.support.clones import Clones


@pytest.fixture
def clones(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Clones(tmp_path, stack)


@pytest.fixture
def ann(clones):
    machine = clones.machine("ann")
    machine.slotfs("remember", "Staging needs the VPN")
    machine.slotfs("share", "--git", "origin", "--yes")
    return machine


@pytest.fixture
def bob(clones, ann):
    return clones.joined("bob")

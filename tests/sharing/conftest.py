import pytest

from tests.support.team import joined


@pytest.fixture
def a(team):
    return joined(team.machine())


@pytest.fixture
def b(team, a):
    return joined(team.machine())

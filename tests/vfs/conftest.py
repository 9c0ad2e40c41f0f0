import contextlib
import inspect

import pytest
import trio

from tests.vfs.layer import Layer


@pytest.fixture
def layer(tmp_path):
    with contextlib.closing(Layer(tmp_path)) as made:
        yield made


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    trio.run(test, *(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters))
    return True

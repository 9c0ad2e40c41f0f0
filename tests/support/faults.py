"""Failures that are brought about in the test's own process."""

import contextlib
import errno

import pytest

from backends.anchor import failure


@contextlib.contextmanager
def out_of_descriptors(module, name, ending):
    """The function of this `name` fails for each path with this `ending`."""
    real = getattr(module, name)

    def call(path, *arguments, **options):
        if str(path).endswith(ending):
            raise failure(errno.EMFILE)
        return real(path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, call)
        yield

"""The kinds of backend, by the `type` of their blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from backends.directory import DirectorySource, open_directory
from backends.git.source import GitSource
from backends.git.worktree import GitBackend
from backends.interface import Backend
from backends.postgres.source import PostgresSource
from backends.resources import Resources
from policy.slots import SlotSpec
from policy.sources import Source


class BackendType(NamedTuple):
    source: type[Source]
    open: Callable[[SlotSpec, Any, Resources], Backend]
    """Gets the spec's source, as its own class. It does no I/O."""


def _open_postgres(spec: SlotSpec, source: PostgresSource, resources: Resources) -> Backend:
    from backends.postgres.backend import RemoteBackend  # It needs the extra `remote`.

    return RemoteBackend(spec, source, resources)


_TYPES = {
    kind.source.type: kind
    for kind in (
        BackendType(DirectorySource, open_directory),
        BackendType(GitSource, GitBackend),
        BackendType(PostgresSource, _open_postgres),
    )
}
SOURCES = {name: kind.source for name, kind in _TYPES.items()}


def open_backend(spec: SlotSpec, resources: Resources) -> Backend:
    return _TYPES[spec.source.type].open(spec, spec.source, resources)

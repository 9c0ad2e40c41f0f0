"""From a slot's spec to the folder that holds it."""

import os

from backends.anchor import Anchor
from backends.directory import DirectoryBackend
from backends.git.starter import tend_starter
from backends.git.worktree import GitBackend
from backends.interface import Backend
from backends.store import Store, memory_folder
from policy.slots import DirectorySource, GitSource, SlotSpec


class Sources:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = Anchor("/")
        self._uncached_root = Anchor("/", cache_seconds=0)

    def backend(self, spec: SlotSpec) -> Backend:
        if isinstance(spec.source, GitSource):
            return GitBackend(self._uncached_root, spec.source)
        return DirectoryBackend(*self._place(spec))

    def prepare(self, spec: SlotSpec) -> None:
        """Make a memory's folder if it has none."""
        if isinstance(spec.source, GitSource):
            tend_starter(spec.source)
            return
        anchor, folder = self._place(spec)
        try:
            with anchor.folder(folder):
                return
        except FileNotFoundError:
            pass
        with anchor.folder(folder, create=True) as made:
            for name, data in spec.starters.items():
                if data is None:
                    os.mkdir(name, 0o755, dir_fd=made)
                else:
                    anchor.write_new(folder, name, data)

    def let_go(self) -> None:
        """Close cached descriptors, which would keep a removable disk busy."""
        self._root.forget()
        self._uncached_root.forget()

    def _place(self, spec: SlotSpec) -> tuple[Anchor, str]:
        if isinstance(spec.source, DirectorySource):
            return self._root, spec.source.path.lstrip("/")
        return self._store.anchor, memory_folder(spec.address) if spec.is_memory else spec.address

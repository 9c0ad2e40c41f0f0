"""Keeping the daemon's config current."""

import json
import logging
import os
import time
from collections.abc import Awaitable, Callable

import trio

from backends.store import Store
from fsmount.daemon.config_files import ConfigFiles, Loaded, Texts
from policy.config.model import Config
from policy.errors import ConfigError

log = logging.getLogger(__name__)

_STATE = "config-admission.json"
# An editor may be between emptying a file and filling it.
_SETTLE_SECONDS = 0.05
_QUICK_WALK_SECONDS = 0.002
_WALKING_SHARE = 0.0005  # Of a core.


class Admission:
    """Which files count as config. Those that appear while a run can write in the config folder are held
    back until the owner mounts again, so that a run cannot add to the config. This survives a crash."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._only: list[str] | None = None
        self.held: list[str] = []
        if (store.state / _STATE).exists():
            try:
                self._only, self.held = json.loads((store.state / _STATE).read_bytes())
            except (ValueError, TypeError):
                self._only = []

    def admits(self, file: str) -> bool:
        return file not in self.held and (self._only is None or file in self._only)

    def close(self, present: list[str]) -> None:
        if self._only is None:
            self._set([file for file in present if self.admits(file)], self.held)

    @property
    def is_closed(self) -> bool:
        return self._only is not None

    def reopen(self, present: list[str]) -> None:
        self._set(None, [file for file in present if not self.admits(file)])

    def admit(self, file: str) -> None:
        if not self.admits(file):
            only = None if self._only is None else [*self._only, file]
            self._set(only, [held for held in self.held if held != file])

    def admit_all(self, present: list[str]) -> None:
        if self._only is not None or self.held:
            self._set(None if self._only is None else present, [])

    def _set(self, only: list[str] | None, held: list[str]) -> None:
        self._store.save(_STATE, json.dumps([only, held]))
        self._only, self.held = only, held


class ConfigWatch:
    def __init__(self, files: ConfigFiles, admission: Admission, last_good: Texts | None = None) -> None:
        """Raises ConfigError for a broken config, unless an earlier daemon has left the `last_good` one."""
        self.files = files
        self.admission = admission
        self.error: str | None = None
        self.listeners: list[Callable[[Config], Awaitable[None]]] = []
        self.present: list[str] = []
        """The files that the latest walk found, admitted or not."""
        self._lock = trio.Lock()
        self._walk_seconds = self._walked_at = 0.0
        self._folders: list[object] = []
        self._seen: list[object] | None = None
        """The signature of the files as they were last read. None if they have to be read again."""
        try:
            self._walk()
            self._seen = self._signature()
            self.loaded: Loaded = files.load(admission.admits)
        except (ConfigError, OSError) as error:
            if last_good is None:
                raise
            self.loaded, self.error = files.load(earlier=last_good), str(error)

    @property
    def current(self) -> Config:
        return self.loaded.config

    def waiting(self) -> list[str]:
        return [file for file in self.present if not self.admission.admits(file)]

    def _walk(self) -> None:
        started = time.thread_time()
        self.present = self.files.find()
        self._walk_seconds, self._walked_at = time.thread_time() - started, time.monotonic()

    async def find(self) -> list[str]:
        """The files that are there now."""
        # A hop to a thread costs more than a small folder does, and this runs all day.
        if self._walk_seconds < _QUICK_WALK_SECONDS:
            self._walk()
        else:
            await trio.to_thread.run_sync(self._walk)
        return self.present

    def _signature(self) -> list[object]:
        files = [*filter(self.admission.admits, self.present), *self.files.texts]
        return [self._stamp(file) for file in files]

    def _stamp(self, path: str) -> object:
        try:
            st = self.files.stat(path)
        except (OSError, ValueError):
            return path
        return path, st.st_ino, st.st_size, st.st_mtime_ns, st.st_ctime_ns

    async def _scan(self) -> list[object]:
        await self.find()
        return self._signature()

    async def tick(self) -> None:
        """Look for edits. A large folder is walked only now and then, or after a change near a known file."""
        folders = [self._stamp(f) for f in sorted({self.files.root, *map(os.path.dirname, self.present)})]
        is_due = self._walk_seconds < _QUICK_WALK_SECONDS or (
            time.monotonic() > self._walked_at + self._walk_seconds / _WALKING_SHARE
        )
        if is_due or folders != self._folders or self._signature() != self._seen:
            self._folders = folders
            await self.refresh()

    async def refresh(self) -> Config:
        """Take in an edit, and return the config. A broken one leaves the last good one serving."""
        async with self._lock:
            try:
                loaded = await self._load_if_edited()
            except ConfigError as error:
                log.warning("keeping the last good config: %s", error)
                loaded, self.error = None, str(error)
            except OSError as error:
                loaded, self._seen = None, None
                self.error = f"{error.filename or self.files.root}: {error.strerror}. slotfs tries again."
            if loaded:
                self.loaded, self.error = loaded, None
                for listener in self.listeners:
                    await listener(loaded.config)
        return self.current

    async def _load_if_edited(self) -> Loaded | None:
        if (signature := await self._scan()) == self._seen:
            return None
        await trio.sleep(_SETTLE_SECONDS)
        if await self._scan() != signature:
            return None
        self._seen = signature
        return await trio.to_thread.run_sync(self.files.load, self.admission.admits)

"""Keeping the daemon's config current."""

import json
import logging
import time
from collections.abc import Awaitable, Callable

import trio

from backends.store import Store
from fsmount.daemon.config_files import ConfigFiles, Loaded
from policy.config.model import Config
from policy.errors import ConfigError

log = logging.getLogger(__name__)

_STATE = "config-admission.json"
# An editor may be between emptying a file and filling it.
_SETTLE_SECONDS = 0.05
_QUICK_SCAN_SECONDS = 0.002


class Admission:
    """A run that can write in the config folder must not be able to add to the config. So files that appear
    during such a run are held back until the owner mounts again. This survives a crash."""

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

    def reopen(self, find: Callable[[], list[str]]) -> None:
        if self._only is not None:
            self._set(None, [file for file in find() if not self.admits(file)])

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
    def __init__(self, files: ConfigFiles, admission: Admission) -> None:
        """Raises ConfigError: at the start there is no last good config to fall back on."""
        self.files = files
        self.admission = admission
        self.error: str | None = None
        self.listeners: list[Callable[[Config], Awaitable[None]]] = []
        self._lock = trio.Lock()
        self._scan_seconds = 0.0
        self._seen = self._signature()
        self.loaded: Loaded = files.load(admission.admits)

    @property
    def current(self) -> Config:
        return self.loaded.config

    def waiting(self) -> list[str]:
        return [file for file in self.files.find() if not self.admission.admits(file)]

    def _signature(self) -> list[object]:
        started = time.thread_time()
        signature: list[object] = []
        for file in [*filter(self.admission.admits, self.files.find()), *self.files.texts]:
            try:
                st = self.files.stat(file)
                signature.append((file, st.st_ino, st.st_size, st.st_mtime_ns, st.st_ctime_ns))
            except (OSError, ValueError):
                signature.append(file)
        self._scan_seconds = time.thread_time() - started
        return signature

    async def _scan(self) -> list[object]:
        # A hop to a thread costs more than a small folder does, and this runs all day.
        if self._scan_seconds < _QUICK_SCAN_SECONDS:
            return self._signature()
        return await trio.to_thread.run_sync(self._signature)

    async def refresh(self) -> Config:
        """Take in an edit, and return the config. A broken one leaves the last good one serving."""
        await self._reload()
        return self.current

    async def _reload(self) -> None:
        async with self._lock:
            signature = await self._scan()
            if signature == self._seen:
                return
            await trio.sleep(_SETTLE_SECONDS)
            if await self._scan() != signature:
                return
            self._seen = signature
            try:
                loaded = await trio.to_thread.run_sync(self.files.load, self.admission.admits)
            except ConfigError as error:
                log.warning("keeping the last good config: %s", error)
                self.error = str(error)
                return
            self.loaded, self.error = loaded, None
            for listener in self.listeners:
                await listener(loaded.config)

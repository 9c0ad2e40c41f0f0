"""Which files of a memory have a size warning."""

import stat
import time

from backends.interface import Backend
from backends.locks import QuickLock
from policy.oversize import Oversize
from policy.slots import SlotSpec

_TRUSTED_SECONDS = 1.0


class SizeWatch:
    """Looks at the backend when asked, so the route by which a file grew does not matter."""

    def __init__(self) -> None:
        self._lock = QuickLock()
        self._standing: dict[Oversize, int] = {}
        """With each file's time of change."""
        self._dismissed: dict[Oversize, int] = {}
        self._changes = 0
        self._seen_changes = -1
        self._seen_at = 0.0

    def reset(self) -> None:
        self._changes += 1

    def touched(self, spec: SlotSpec, size: int) -> None:
        if self._standing or size > spec.rules.warn_at or self._lock.is_held:
            self._changes += 1

    async def standing(self, spec: SlotSpec, backend: Backend) -> list[Oversize]:
        async with self._lock:
            if self._seen_changes != self._changes or time.monotonic() > self._seen_at + _TRUSTED_SECONDS:
                changes, started, rules = self._changes, time.monotonic(), spec.rules
                self._standing = {
                    Oversize(spec.address, path, found.st_size, rules.warn_at): found.st_mtime_ns
                    for path, found in await backend.walk("", rules.watches_sizes_below)
                    if rules.is_oversize(path, found.st_size) and stat.S_ISREG(found.st_mode)
                }
                self._seen_changes, self._seen_at = changes, started
                if self._standing != self._dismissed:
                    self._dismissed = {}
            return sorted(self._standing)

    def dismiss(self) -> None:
        self._dismissed = self._standing

    @property
    def is_dismissed(self) -> bool:
        return bool(self._dismissed)

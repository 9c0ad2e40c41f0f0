"""Whether a remote memory is in use. One that is not asks nothing, so a serverless database can sleep."""

from collections.abc import Callable

import trio

_QUIET_AFTER_SECONDS = 10.0


class Activity:
    def __init__(self, has_open_files: Callable[[], bool]) -> None:
        self._has_open_files = has_open_files
        self._used_at = 0.0

    def note_use(self) -> None:
        self._used_at = trio.current_time()

    def is_idle(self, seconds: float = _QUIET_AFTER_SECONDS) -> bool:
        if self._has_open_files():
            self.note_use()
        return trio.current_time() > self._used_at + seconds

"""How long callers wait for a remote memory's first answer."""

import trio

from policy.remote import PATIENCE_SECONDS


class Patience:
    """The one wait for first answers. All remote memories share it, so that their waits do not add up."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def renew(self) -> None:
        self._deadline = None

    def deadline(self) -> float:
        self._deadline = self._deadline or trio.current_time() + PATIENCE_SECONDS
        return self._deadline

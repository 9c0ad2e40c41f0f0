"""How long callers wait for a remote memory's first answer."""

import trio

from policy.remote import FIRST_ANSWER_SECONDS


class ConnectDeadline:
    """The one wait for first answers. All remote memories share it, so that their waits do not add up."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def renew(self) -> None:
        self._deadline = None

    def get(self) -> float:
        self._deadline = self._deadline or trio.current_time() + FIRST_ANSWER_SECONDS
        return self._deadline

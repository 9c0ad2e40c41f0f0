"""Doing a caller's errand once, though the daemon may die in the middle and be asked again."""

from collections.abc import Callable
from typing import Any


class Once:
    """Before it changes anything, the errand notes how to tell later whether it has."""

    def __init__(self, save: Callable[[], None], note: Any = None) -> None:
        self._save = save
        self.note = note
        """Not None at the start of an errand: an earlier daemon had begun it."""

    def begin(self, note: object) -> None:
        self.note = note
        self._save()

"""Which versions changes make, so that the many steps of an editor's save come out as one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from policy.addresses import Address
from policy.callers import NOBODY, Author
from policy.versions import (
    APPEND_RUN_SECONDS,
    SAVE_SECONDS,
    Action,
    Version,
    companions_of,
    is_draft_of,
    is_same_step,
    was_placeholder,
)

_Db = TypeVar("_Db")


@dataclass(slots=True)
class Recording(ABC, Generic[_Db]):
    """Records the changes of one author, at one time, in one slot. A subclass says where."""

    slot: Address
    author: Author
    now: float
    origin: str | None = None
    """In a shared memory: the person and the machine."""

    @abstractmethod
    def head(self, db: _Db, path: str) -> Version | None: ...

    @abstractmethod
    def add(self, db: _Db, new: Version) -> int: ...

    @abstractmethod
    def drop(self, db: _Db, head: Version) -> None: ...

    def version(self, path: str, action: Action) -> Version:
        """One that says that nothing is at `path`."""
        return Version(0, self.slot, path, self.now, self.author, action, None)

    def record(self, db: _Db, new: Version, head: Version | None) -> int:
        """Record a state, unless it is what `head` has already. Returns its version's id."""
        if new.action is Action.CREATE:
            return self.arrival(db, new, replacing=False)
        if head is not None:
            if head.state == new.state:
                return head.id
            if head.action is new.action is Action.APPEND and self.continues(head, APPEND_RUN_SECONDS):
                self.drop(db, head)
        return self._insert(db, new)

    def deletion(self, db: _Db, path: str, *, is_untouched: bool) -> None:
        """A placeholder that `is_untouched` since it was made leaves no version."""
        head = self.head(db, path) if is_untouched else None
        if head is not None and was_placeholder(head) and head.author.role == self.author.role:
            self.drop(db, head)
        else:
            self._insert(db, self.version(path, Action.DELETE))

    def absence(self, db: _Db, path: str) -> None:
        """Record that nothing is at `path`, unless history knows that."""
        if (head := self.head(db, path)) is not None and head.kind is not None:
            self._insert(db, self.version(path, Action.DELETE))

    def unchanged(self, db: _Db, path: str) -> None:
        """Record that the author, an undo, has found nothing to take back at `path`."""
        if head := self.head(db, path):
            self._insert(
                db, head._replace(time=self.now, author=self.author, action=Action.OBSERVED, other=None)
            )

    def departure(self, db: _Db, old: str, new: str, *, replacing: bool) -> Version | None:
        """The first half of a move. Returns the version for `arrival`, if history knows `old`."""
        head = self.head(db, old)
        if head is None or head.kind is None:
            return None
        moved = head._replace(path=new, time=self.now, author=self.author)
        if (
            head.action is Action.CREATE
            and self.continues(head)
            and is_draft_of(old, new, replacing=replacing)
        ):
            self.drop(db, head)
            return moved
        self._insert(db, self.version(old, Action.MOVE_OUT)._replace(other=new))
        return moved._replace(action=Action.MOVE_IN, other=old)

    def arrival(self, db: _Db, new: Version, *, replacing: bool) -> int:
        head = None if replacing else self.head(db, new.path)
        if head is not None and head.kind is not None:
            self._insert(db, self.version(new.path, Action.OBSERVED)._replace(author=NOBODY))
        elif head is not None and head.other in companions_of(new.path) and self.continues(head):
            self.drop(db, head)  # The editor had moved the old file aside to write this one.
            replacing = True
        return self._insert(
            db, new._replace(action=Action.WRITE) if replacing and new.action is Action.CREATE else new
        )

    def continues(self, earlier: Version, seconds: float = SAVE_SECONDS) -> bool:
        return earlier.origin == self.origin and is_same_step(earlier, self.author, self.now, seconds)

    def _insert(self, db: _Db, new: Version) -> int:
        return self.add(db, new._replace(origin=self.origin))

"""A slot while it is mounted: its rules, its backend, and the observers of its changes."""

import errno
import stat
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from backends.anchor import failure
from backends.interface import Backend, ChangeFeed
from backends.locks import Backlog, QuickLock
from policy.access.decision import Act, decide
from policy.access.refusals import RefusalLog
from policy.callers import Caller
from policy.notes.warnings import NoteWarning
from policy.slots import SlotSpec

_C = TypeVar("_C")


class Observer:
    """A rule that needs state. It names the changes that it wants with `Slot.on`, as it is made."""

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        """Told within a second, and at every `Slot.poll`. Each path stands for all below it too."""

    async def drop_copies(self) -> None:
        """Keep nothing that was read from the slot: it has been left, or something has been redacted."""

    async def warnings(self) -> list[NoteWarning]:
        return []

    async def usage(self) -> int:
        """The bytes that count against a quota."""
        return 0


class Slot:
    """Every change holds `lock`, from its check until the last observer has heard of it."""

    feed: ChangeFeed

    def __init__(
        self, spec: SlotSpec, backend: Backend, backlog: Backlog, *, hears_closes: bool = True
    ) -> None:
        self.spec = spec
        self.source: Backend | None = backend
        """None once the slot has left the tree. Open files go on working."""
        self.traits, self.commits_at_close = spec.traits, backend.commits_at_close
        self.hears_closes = hears_closes
        """If the kernel reports no closes, a backend that would commit then does so at the release."""
        self.backlog = backlog
        self.lock = QuickLock(backlog)
        self.refusals = RefusalLog()
        self.observers: list[Observer] = []
        self.touched = {""}
        """The paths that have changed since the observers were last told. At first, anything may have."""
        self._hooks: dict[type, list[Callable[[Any], Awaitable[None]]]] = {}

    @property
    def backend(self) -> Backend:
        if self.source is None:
            raise failure(errno.ENOENT)
        return self.source

    def attach(self, backend: Backend | None) -> None:
        """Put another local backend in the place of this one, or none."""
        self.source = backend
        if backend is not None:
            backend.watch(self.feed)
        self.feed.lost()

    async def poll(self) -> None:
        """Tell the observers of all changes that can be known without waiting."""
        self.backend.poll()
        await self.feed.flush()
        self.report_touched()

    def touch(self, path: str) -> None:
        if self.traits.recall:  # A scratchpad's observers do not ask.
            self.touched.add(path)

    def report_touched(self) -> None:
        touched, self.touched = self.touched, set()
        self.report(touched, is_outside=False)

    def report(self, paths: Collection[str], *, is_outside: bool) -> None:
        for observer in self.observers if paths else ():
            observer.changed(paths, is_outside=is_outside)

    def between_changes(self) -> AbstractAsyncContextManager[object]:
        """Hold this at the start of a read, so that it sees no change half done.

        A remote slot's reads are of whole copies, and must not wait for a write to a slow server.
        """
        return nullcontext() if self.traits.remote else self.lock

    def check(self, caller: Caller, act: Act, path: str, mode: int = stat.S_IFREG) -> None:
        decide(caller, self.spec, act, path, mode)

    def on(self, kind: type[_C], hook: Callable[[_C], Awaitable[None]]) -> None:
        self._hooks.setdefault(kind, []).append(hook)

    async def emit(self, change: object) -> None:
        """Tell the observers, in their order. One of them may raise a Refusal."""
        for hook in self._hooks.get(type(change), ()):
            await hook(change)

    async def warnings(self) -> list[NoteWarning]:
        # `.slot/remember` writes at release, which may be waiting here though its `close` has returned.
        async with self.between_changes():
            pass
        await self.poll()
        found = [warning for observer in self.observers for warning in await observer.warnings()]
        return sorted(found, key=lambda warning: warning.path)

    async def usage(self) -> int:
        return sum([await observer.usage() for observer in self.observers])

    async def warning_lines(self) -> list[str]:
        """All that agents are warned of: the backend's state, and then the notes."""
        warnings = self.backend.health().warning, *await self.warnings()
        return [str(warning) for warning in warnings if warning]

    async def problem(self) -> str | None:
        """What the owner has to know, with the remedy."""
        problem = self.backend.health().problem or await self.missing()
        if problem is None and self.commits_at_close and not self.hears_closes:
            return (
                f"{self.spec.address} was added after mounting, so a file is committed just after its"
                " `close`, which cannot report a failure. Unmount and mount again."
            )
        return problem

    async def missing(self) -> str | None:
        """Why it has no top folder, with the remedy."""
        try:
            if stat.S_ISDIR((await self.backend.stat("")).st_mode):
                return None
            cause = "is not a real folder. To keep a memory elsewhere, use a `backend` block"
        except FileNotFoundError:
            cause = (
                "is gone. Put it back; or run `slotfs mount` to make it anew, and `slotfs restore` its files"
            )
        except OSError as error:
            cause = f"cannot be opened: {error.strerror}"
        return f"The folder of {self.spec.address} {cause}."

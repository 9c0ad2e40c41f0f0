"""Importing conversations for the owner's commands: `import`, and `agent` while its program runs."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from backends.conversations.spans import recorded
from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.host.worktrees import project_folders
from policy.conversations.attribution import Span
from policy.conversations.scope import PROGRAM_NAMES, Scope
from policy.errors import SlotfsError
from policy.units import DAY

_EVERY_SECONDS = 10


def configured_scope(daemon: Daemon) -> Scope:
    """Every project's conversations."""

    def mission_of(folder: str) -> str | None:
        return daemon.ask(protocol.FindProject(os.path.realpath(folder)))

    return Scope(mission_of, lambda mission: 365 * DAY, folders=project_folders(os.getcwd()))


@contextlib.contextmanager
def following(store: Store, scope: Scope, span: Span, notify: Callable[[str], None]) -> Iterator[None]:
    """Around every run's program: records its span, and imports an agent's conversation as it grows.

    Until the block ends, another thread calls the functions of `scope`.
    """

    def take(span: Span, *, wait: bool = True) -> None:
        from backends.conversations.importer import import_conversations

        try:
            import_conversations(store, os.environ, scope._replace(span=span), wait=wait)
        except (OSError, SlotfsError) as error:
            if wait:
                notify(f"Conversations were not imported, so run `slotfs import` later. {error}")

    def take_until_ended() -> None:
        while not has_ended.wait(_EVERY_SECONDS):
            take(span, wait=False)

    if span.program not in PROGRAM_NAMES:
        with recorded(store, span):
            yield
        return
    if span.program == "opencode":  # One file has all its conversations, and the run is about to change it.
        take(span._replace(end=0))
    has_ended, follower = threading.Event(), threading.Thread(target=take_until_ended, daemon=True)
    with recorded(store, span) as span:
        # The supervisor waits for signals, so this thread must take none.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        follower.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            yield
        finally:
            has_ended.set()
    follower.join()
    take(span._replace(end=span.start))  # The store's record has its end.

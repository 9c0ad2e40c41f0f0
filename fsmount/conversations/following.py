"""Conversations for the owner's commands: importing them, also while a run goes on, and finding a run's."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backends.store import Store, folder_of
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.runs import StartedRun
from fsmount.conversations.attribution import Span
from fsmount.conversations.pages import LARGEST_HEAD, Head, parse_head
from fsmount.conversations.scope import Scope
from fsmount.conversations.spans import recorded
from fsmount.host.worktrees import project_folders
from fsmount.programs.known import PROGRAMS
from policy.callers import Run
from policy.errors import SlotfsError
from policy.text import decode

_EVERY_SECONDS = 10


def configured_scope(daemon: Daemon) -> Scope:
    """Every project's conversations."""

    def mission_of(folder: str) -> str | None:
        from fsmount.projects.repository import present_place

        return daemon.ask(protocol.FindProject(present_place(Store(daemon.home), os.path.realpath(folder))))

    return Scope(mission_of, daemon.ask(protocol.ListLifetimes()).get, folders=project_folders(os.getcwd()))


@contextlib.contextmanager
def following(
    daemon: Daemon, run: StartedRun, program: str, writable: Sequence[str], notify: Callable[[str], None]
) -> Iterator[None]:
    """Around every run's program: records its span, and imports an agent's conversation as it grows.

    Until the block ends, another thread uses `daemon`.
    """
    store, span = (
        Store(daemon.home),
        Span(Run(run.mission, run.id), os.path.basename(program), os.getcwd(), writable),
    )

    def take(span: Span, *, wait: bool = True) -> None:
        from fsmount.conversations.importer import import_conversations

        try:
            import_conversations(store, os.environ, configured_scope(daemon)._replace(span=span), wait=wait)
        except (OSError, SlotfsError) as error:
            if wait:
                notify(f"Conversations were not imported, so run `slotfs import` later. {error}")

    def take_until_ended() -> None:
        while not has_ended.wait(_EVERY_SECONDS):
            take(span, wait=False)

    if span.program not in PROGRAMS:
        with recorded(store, span):
            yield
        return
    if PROGRAMS[span.program].transcripts.share_a_file:  # The run is about to change that file.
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


def pages_of(daemon: Daemon, run: StartedRun) -> Iterator[tuple[Path, Head]]:
    """The conversations that `run` can read, the oldest first."""
    for address in (address for address in run.slots.values() if address.traits.imported):
        for page in sorted(Path(daemon.home, folder_of(address)).glob("*.md")):
            with contextlib.suppress(FileNotFoundError), page.open("rb") as file:
                yield page, parse_head(decode(file.read(LARGEST_HEAD)))

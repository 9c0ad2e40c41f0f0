"""Importing in the client, also while a run goes on."""

import contextlib
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from backends.store import Store
from fsmount.conversations.attribution import Span
from fsmount.conversations.requests import ListLifetimes
from fsmount.conversations.scope import Scope
from fsmount.conversations.spans import recorded
from fsmount.host.worktrees import project_place
from fsmount.programs.known import PROGRAMS
from fsmount.projects.requests import FindProject
from fsmount.sandbox.started_run import StartedRun
from policy.callers import Run
from policy.errors import SlotfsError

_EVERY_SECONDS = 10


def configured_scope() -> Scope:
    """Every project's conversations."""
    return Scope(
        lambda folder, time: FindProject(os.path.realpath(folder), time).ask()[0],
        _lifetime_of,
        folders=project_place(os.getcwd()).candidates,
    )


def _lifetime_of(mission: str) -> float | None:
    lifetimes = ListLifetimes().ask()
    return (lifetimes[mission] or math.inf) if mission in lifetimes else None


@contextlib.contextmanager
def following(
    home: str, run: StartedRun, program: str, writable: Sequence[str], notify: Callable[[str], None]
) -> Iterator[None]:
    """Around every run's program: records its span, and imports an agent's conversation as it grows."""
    store, span = (
        Store(home),
        Span(Run(run.mission, run.id), os.path.basename(program), os.getcwd(), writable),
    )

    def take(span: Span, *, wait: bool = True) -> None:
        from fsmount.conversations.importer import import_conversations

        try:
            import_conversations(store, os.environ, configured_scope()._replace(span=span), wait=wait)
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

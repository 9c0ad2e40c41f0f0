"""Importing in the client, also while a run goes on."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from backends.store import Store
from fsmount.conversations.requests import GetLifetime, ListConversations
from fsmount.conversations.scope import OfRun, Scope
from fsmount.host.worktrees import project_place
from fsmount.programs.entries import Facts
from fsmount.programs.known import PROGRAMS
from fsmount.projects.requests import FindFormerProject, FindProject
from fsmount.sandbox.started_run import StartedRun
from policy.callers import Run
from policy.errors import SlotfsError

_EVERY_SECONDS = 10
_TICK_SECONDS = 0.02  # Files are dated by a clock that lags by up to this.


def configured_scope() -> Scope:
    """Every project's conversations."""
    return Scope(
        lambda folder, time: FindProject(os.path.realpath(folder), time).ask()[0],
        lambda mission: GetLifetime(mission).ask(),
        folders=project_place(os.getcwd()).candidates,
        mission_of_removed=_mission_of_removed,
    )


def _mission_of_removed(folder: str, facts: Sequence[Facts]) -> str | None:
    named = (sorted({getattr(one, name) for one in facts} - {""}) for name in ("branch", "remote", "commit"))
    branches, remotes, commits = named
    return FindFormerProject(os.path.realpath(folder), branches, remotes, commits[:20]).ask()


@contextlib.contextmanager
def following(
    home: str, run: StartedRun, program: str, notify: Callable[[str], None], *, is_sandboxed: bool
) -> Iterator[None]:
    """Around a run's program. If that is an agent, this imports its conversation as it grows."""
    start = time.time() - _TICK_SECONDS
    own = OfRun(Run(run.mission, run.id), os.path.basename(program), (), os.getcwd(), start, is_sandboxed)

    def take(*, wait: bool = True) -> None:
        from fsmount.conversations.importer import import_conversations

        try:
            scope = configured_scope()._replace(of_run=own._replace(conversations=ListConversations().ask()))
            import_conversations(Store(home), os.environ, scope, wait=wait)
        except (OSError, SlotfsError) as error:
            if wait:
                notify(f"Conversations were not imported, so run `slotfs import` later. {error}")

    def take_until_ended() -> None:
        while not has_ended.wait(_EVERY_SECONDS):
            take(wait=False)

    if own.program not in PROGRAMS:
        yield
        return
    has_ended, follower = threading.Event(), threading.Thread(target=take_until_ended, daemon=True)
    # The supervisor waits for signals, so this thread must take none.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    follower.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        has_ended.set()
    follower.join()
    take()

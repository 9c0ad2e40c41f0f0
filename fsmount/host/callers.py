"""From the thread id on a request to a `Caller`."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import psutil

from fsmount.host.ancestors import lineage
from fsmount.host.mounts import read_mounts, source_name
from fsmount.host.processes import locks_on, scratchpad_at
from policy.callers import OWNER, Author, Caller, Run, agent

_CACHE_SIZE = 128
# A sandbox may bind its scratchpad after its first request, so "no run" is believed only briefly.
_DOUBT_SECONDS = 0.25


class _Known(NamedTuple):
    proc: int
    """A descriptor of /proc/<thread>. It dies with the thread, so a reused id cannot pass for it."""
    namespace: str
    uid: int
    caller: Caller
    until: float | None


class Identifier:
    def __init__(self, home: str) -> None:
        self._source = source_name(home)
        self._namespace = os.readlink("/proc/self/ns/mnt")
        self._owners = (0, os.getuid())
        self._authors: Mapping[int, Author] = {}
        self._conversations: Mapping[tuple[int, str], Author] = {}
        self._subagents: dict[str, str] = {}
        self._known: dict[int, _Known] = {}
        self.is_read_only: Callable[[Run], bool] = lambda run: False
        self.conversation_variables: Sequence[str] = ()
        """Those by which the agent programs name a conversation in their shells."""

    def set_authors(
        self, authors: Mapping[int, Author], conversations: Mapping[tuple[int, str], Author] = {}
    ) -> None:
        """By process id: who that process and its descendants are. The same for each conversation."""
        self._authors, self._conversations = authors, conversations
        self.forget()

    def add_subagent(self, subagent: str, parent: str) -> None:
        """Its calls are those of its `parent`'s conversation."""
        live = {name for _, name in self._conversations}
        self._subagents = {one: its for one, its in self._subagents.items() if its in live}
        self._subagents[subagent] = self._subagents.get(parent, parent)

    def conversations_above(self, thread: int) -> dict[str, Author]:
        """By their ids and their subagents': those of the nearest process that has any."""
        holders = {pid for pid, _ in self._conversations}
        holder = next((pid for pid in lineage(thread) if pid in holders), None) if holders else None
        return self._conversations_of(holder) if holder else {}

    def _conversations_of(self, holder: int | None) -> dict[str, Author]:
        found = {name: author for (pid, name), author in self._conversations.items() if holder in (None, pid)}
        return found | {one: found[its] for one, its in self._subagents.items() if its in found}

    def is_supervisor(self, pid: int) -> bool:
        """Whether it is the `slotfs` that has started a run."""
        return pid in self._authors and all(holder != pid for holder, _ in self._conversations)

    def forget(self) -> None:
        while self._known:
            os.close(self._known.popitem()[1].proc)

    def identify(self, thread: int, uid: int) -> Caller:
        known = self._known.get(thread)
        if known is not None:
            if (
                _namespace_of(known.proc) == known.namespace
                and known.uid == uid
                and (known.until is None or time.monotonic() < known.until)
            ):
                return known.caller
            os.close(self._known.pop(thread).proc)
        try:
            proc = os.open(f"/proc/{thread}", os.O_PATH | os.O_DIRECTORY)
        except OSError:
            return agent(thread, None, sandboxed=False)
        namespace = _namespace_of(proc)
        try:
            caller = self._work_out(thread, uid, namespace)
            caller = caller._replace(only_reads_memories=bool(caller.run and self.is_read_only(caller.run)))
        except (OSError, psutil.Error):
            caller = agent(thread, None, sandboxed=False)
        if namespace is None:
            os.close(proc)
            return caller
        if len(self._known) >= _CACHE_SIZE:
            os.close(self._known.pop(next(iter(self._known))).proc)
        settled = caller.is_owner or caller.run is not None
        until = None if settled else time.monotonic() + _DOUBT_SECONDS
        self._known[thread] = _Known(proc, namespace, uid, caller, until)
        return caller

    def locked_by(self, run: Run) -> set[int]:
        """The inodes of the mount on which a process of `run` holds a lock, or may."""
        devices = {mount.device for mount in read_mounts() if mount.source == self._source}
        locks = (lock for device in devices for lock in locks_on(device))
        return {inode for pid, inode in locks if pid <= 0 or self.identify(pid, os.getuid()).run == run}

    def _work_out(self, thread: int, uid: int, namespace: str | None) -> Caller:
        at_home = namespace == self._namespace if namespace else self._shares_our_mounts(thread)
        author = self._author_by_descent(thread) if self._authors else None
        if author is not None and author.as_run is not None:
            return Caller(thread, author, author.as_run, sandboxed=not at_home)
        if at_home and uid in self._owners:
            return Caller(thread, author or OWNER)
        return agent(thread, None if at_home else self._run_by_bind(thread), sandboxed=not at_home)

    def _author_by_descent(self, thread: int) -> Author | None:
        """A program's shell names its conversation. That tells which of several, and finds an orphan's."""
        holder = next((pid for pid in lineage(thread) if pid in self._authors), None)
        among = self._conversations_of(holder)
        if len(among) > (holder is not None):
            with contextlib.suppress(psutil.Error):
                environment = psutil.Process(thread).environ()
                for name in filter(among.__contains__, map(environment.get, self.conversation_variables)):
                    return among[name or ""]
        return None if holder is None else self._authors[holder]

    def _shares_our_mounts(self, thread: int) -> bool:
        """For a process that hides its namespace. A mount's id belongs to one namespace."""
        return not {mount.id for mount in read_mounts()}.isdisjoint(mount.id for mount in read_mounts(thread))

    def _run_by_bind(self, thread: int) -> Run | None:
        runs = {scratchpad_at(mount.root) for mount in read_mounts(thread) if mount.source == self._source}
        runs.discard(None)
        return runs.pop() if len(runs) == 1 else None


def bound_mission(caller: Caller, home: str) -> str | None:
    """The mission whose context is bound into the caller's sandbox."""
    source = source_name(home)
    roots = (mount.root for mount in read_mounts(caller.thread) if mount.source == source)
    return next(
        (root[len("/context/") : -len(".md")] for root in roots if root.startswith("/context/")), None
    )


def _namespace_of(proc: int) -> str | None:
    try:
        return os.readlink("ns/mnt", dir_fd=proc)
    except OSError:
        return None

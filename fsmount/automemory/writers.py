"""The open conversations that use a program's own notes. A change in their folder names no author."""

from dataclasses import dataclass

import trio

from backends.background import spawn
from fsmount.automemory.link import SOME_AGENT, Link
from fsmount.programs.auto_memory import AutoMemory
from fsmount.runs.live import Runs
from policy.callers import Author, Run
from policy.notes.auto_memory import INDEX

_HOOK_SECONDS = 1.5


@dataclass
class Conversation:
    link: Link | None
    """None if the program writes in the memory itself."""
    place: str
    loaded: bytes | None = None
    """What the program has put into its prompt of the index. None if it has none."""
    lacks_index: bool = False
    """If so, it may write a new index without looking for one."""
    is_at_work: bool | None = None
    """None until its first prompt."""
    has_edited: str | None = None
    """A note's name, while the hook after that call waits."""

    @property
    def index(self) -> str:
        return f"{self.place}/{INDEX}"

    def load(self, own: AutoMemory, index: bytes | None) -> None:
        self.loaded = index and b"".join(index.splitlines(True)[: own.most_lines])
        self.lacks_index = own.loads_before_hooks and index is None


class Writers:
    def __init__(self, runs: Runs) -> None:
        self.conversations: dict[Run, Conversation] = {}
        self._leaving: dict[Run, Conversation] = {}
        """Those that have ended, until their last changes are in the memory."""
        self._awaited: dict[tuple[str, str], bool] = {}
        runs.when_ended.append(lambda run: None if runs.is_live(run) else self.leave(run))

    def leave(self, run: Run) -> None:
        if (conversation := self.conversations.pop(run, None)) and conversation.link:
            self._leaving[run] = conversation
            spawn(self._see_off, run, conversation.link)

    async def _see_off(self, run: Run, link: Link) -> None:
        await link.synced()
        self._leaving.pop(run, None)

    def of(self, link: Link, name: str) -> Author | None:
        """Who has changed a note. None while several may have, and one's hook may yet say so."""
        known = self._leaving | self.conversations
        using = {run: one for run, one in known.items() if one.link is link and one.is_at_work is not None}
        at_work = [run for run, one in using.items() if one.is_at_work]
        runs = [run for run, one in using.items() if one.has_edited == name] or at_work or list(using)
        if len(runs) > 1 and at_work:
            if (key := (link.path, name)) not in self._awaited:
                self._awaited[key] = True
                spawn(self._stop_waiting, link, name)
            if self._awaited[key]:
                return None
        self._awaited.pop((link.path, name), None)
        return Author("agent", *runs[0]) if len(runs) == 1 else SOME_AGENT

    async def _stop_waiting(self, link: Link, name: str) -> None:
        await trio.sleep(_HOOK_SECONDS)
        if (link.path, name) in self._awaited:
            self._awaited[link.path, name] = False
            link.worker.mark([None])

    def lack_index(self, link: Link) -> bool:
        return any(one.lacks_index for one in self.conversations.values() if one.link is link)

"""One request in the daemon: who makes it, which slots it reaches, and what it prints and asks."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta, timezone, tzinfo
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import trio
from msgspec import Meta, Struct

from fsmount.cli.output import Output
from fsmount.cli.requests import Count, Text, from_json
from fsmount.daemon.core import Core
from fsmount.host.callers import bound_mission
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.synthetic.base import check_reading
from policy.access.decision import slots_in_reach
from policy.addresses import Address, resolve_slot
from policy.callers import Author, Caller
from policy.errors import SlotfsError, UsageError
from policy.names import MISSION_SLOT, NO_MISSION, SCRATCH_SLOT

_T = TypeVar("_T")


class Origin(Struct):
    """What every client says of itself. Only the daemon's own view of the caller grants anything."""

    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """The same if the request is sent again, because a daemon ended without a reply."""
    attempt: Count = 0
    folder: Text | None = None
    slots: Text | None = None
    """The folder of its run's slots."""
    mission: Text | None = None
    conversation: Text | None = None
    """For an MCP server, which may serve several."""


class Terminal(Struct):
    """What the client of a command line adds."""

    terminals: tuple[bool, bool, bool] = (False, False, False)
    """Which of its standard descriptors are."""
    zone: tuple[Text | None, Annotated[int, Meta(gt=-86400, lt=86400)]] = (None, 0)
    """Its $TZ, and its present offset in seconds."""
    answers: dict[str, Any] = {}
    resumed: tuple[Any, Any] | None = None
    """A person's latest answer, and the state that went with the question."""


class Door(NamedTuple):
    """A `.slot/rpc`. Having opened one shows what a sandbox lets its caller reach."""

    slot: Address | None
    """None at the top of the tree."""
    is_writable: bool


class Question(BaseException):
    """Ends a request with what `cli/questions.py` is to answer. It is no error, so no handler catches it."""


class HandBack(BaseException):
    """Ends a request, so that the client carries out the command."""


class WrongDoor(SlotfsError):
    def __init__(self, slot: Address, message: str) -> None:
        super().__init__(message)
        self.slot = slot


class Call(Output):
    def __init__(self, core: Core, caller: Caller, door: Door | None, origin: Origin) -> None:
        """Without a `door`, it has come on the socket."""
        self.core, self.caller, self.door, self.origin = core, caller, door, origin
        self.terminal = Terminal()
        self.output: list[tuple[int, list[str]]] = []
        self.notices: list[str] = []
        self.may_declare = False
        """Whether it may make a project although it is not the owner's, as a conversation's start does."""

    @property
    def is_owner(self) -> bool:
        """Also for the `slotfs` that has started a run. What a run leaves behind still has its variables."""
        if self.door is None and self.core.identifier.is_supervisor(self.caller.thread):
            return True
        return self.caller.is_owner and not self.origin.slots

    @property
    def receipt(self) -> Receipt:
        return self.core.receipts.of(f"{self.caller.author} {self.origin.id}")

    def as_operation(self, kind: str) -> Caller:
        """The owner, with an id by which the change can be undone. A repeated request gets the same."""
        return Caller(self.caller.thread, Author("owner", None, f"{kind}{self.origin.id[:6]}"))

    @property
    def folder(self) -> str:
        """Its working folder."""
        if self.origin.folder is None:
            raise SlotfsError("The working folder has been deleted. Go to another.")
        return self.origin.folder

    # Its slots.

    async def mission(self, named: str | None = None, *, keeps: bool = False) -> str:
        """Its run's; or else the one that is `named`, or its folder's. See `Core.mission_at`."""
        await self.core.config.refresh()
        if self.caller.run:
            own = self.caller.run.mission
        elif self.origin.slots:
            own = self.origin.mission or bound_mission(self.caller, self.core.store.home) or NO_MISSION
        elif named or (self.origin.folder is None and not keeps):
            return named or NO_MISSION
        else:
            return await self.core.mission_at(self, self.folder, keeps)
        if named not in (None, own):
            raise SlotfsError(f"This run belongs to mission {own}, and cannot reach {named}. Drop --mission.")
        return own

    def slots(self, mission: str) -> list[Address]:
        """Those of the mission's that it may read, with its run's scratchpad."""
        caller, slots = self.caller, self.core.slots
        addresses = slots.of_mission(mission)
        if caller.run and slots.config.has_scratchpads(mission):
            pad = caller.run.scratch_address
            addresses += [pad] if os.path.isdir(f"{self.core.store.home}/{pad}") else []
        if caller.run or caller.is_owner or not addresses:
            return addresses
        if self.door is None or self.door.slot is None:
            first = min(addresses, key=lambda address: address.slot_name != MISSION_SLOT)
            raise WrongDoor(first, f"{first} is out of sight from here. Use a terminal on the host.")
        bound = bound_mission(caller, self.core.store.home)
        return slots_in_reach(caller, mission, addresses, self.door.slot, bound)

    async def slot(self, name: str | None, mission: str | None = None, *, keeps: bool = True) -> SlotRoot:
        """The slot of this name or address. The owner may name any memory, whatever the mission."""
        name = name or MISSION_SLOT
        chosen = await self.mission(mission, keeps=keeps and name == MISSION_SLOT)
        if self.is_owner and not self.caller.run and name not in (MISSION_SLOT, SCRATCH_SLOT):
            return self.core.memory(name)
        return await self.readable(resolve_slot(name, self.slots(chosen), chosen))

    async def readable(self, address: Address) -> SlotRoot:
        root = self.core.tree.root_of(address)
        await check_reading(root.slot, self.caller)
        return root

    @contextlib.contextmanager
    def changing(self, root: SlotRoot, operation: str) -> Iterator[None]:
        """Around a change. A sandbox has to show that its bind of a memory is not read-only."""
        address, door = root.slot.spec.address, self.door
        if door is None:
            is_shown = not self.caller.sandboxed or (self.caller.run and not self.core.mountpoint)
        else:
            is_shown = door.is_writable and (door.slot == address or not address.is_memory)
        if not is_shown:
            raise WrongDoor(address, f"Read-only file system: {address} cannot be changed from here.")
        with root.slot.refusals.noting(time.time, self.caller, operation):
            yield

    async def missing_memories(self, mission: str, *, required: bool) -> list[str]:
        """What to tell the user of them. If they are `required`, that is an error."""
        unusable = await self.core.slots.unusable(self.core.slots.of_mission(mission))
        found = [f"{slot} is unavailable. {why}" for slot, why in unusable.items()]
        if found and required:
            raise SlotfsError(f"Nothing was started, because of --require-memory. {' '.join(found)}")
        return found

    # Its output.

    async def warn_of_unusable(self, slot: Address | None = None) -> None:
        """For a command that shows what a team has done."""
        unusable = await self.core.slots.unusable([slot] if slot else None)
        self.warn(f"this may lack recent changes of {address}. {why}" for address, why in unusable.items())

    def tell(self, lines: Iterable[str]) -> None:
        """What was done on the way. A command prints it, and a request's handler passes `notices` on."""
        for line in lines:
            self.notices.append(line)
            self.notify(line)

    def write(self, text: str, fd: int = 1) -> None:
        if not self.output or self.output[-1][0] != fd:
            self.output.append((fd, []))
        self.output[-1][1].append(text)

    async def render(self, printer: Callable[..., _T], *arguments: object) -> _T:
        """Print what may be long in a thread, so that other callers are served meanwhile."""
        return await trio.to_thread.run_sync(printer, *arguments)

    @property
    def zone(self) -> tzinfo | None:
        """The caller's. None if that is the daemon's too."""
        name, offset = self.terminal.zone
        if name == os.environ.get("TZ"):
            return None
        try:
            return ZoneInfo((name or "").removeprefix(":"))
        except (ValueError, LookupError, OSError):
            return timezone(timedelta(seconds=offset))

    # Its questions. Each ends the request, which starts over with the answer: so ask before any change.

    def ask(self, kind: str, answer_type: Any, *arguments: object) -> Any:
        """For a fact that the client knows."""
        if (key := json.dumps([kind, *arguments])) not in self.terminal.answers:
            self.output.clear()
            raise Question(kind, arguments, key, None)
        return _understood(self.terminal.answers[key], answer_type)

    def input(self, most: int, secret_prompt: str | None = None) -> bytes:
        """Standard input. With a `secret_prompt`, at a terminal it is one line, which is not shown."""
        return os.fsencode(self.ask("input", str, most, secret_prompt))

    def text_of(self, words: list[str], most: int) -> bytes:
        """The words, or for `-` standard input. One byte past `most` is enough to be refused."""
        return self.input(most + 1) if words == ["-"] else os.fsencode(" ".join(words))[: most + 1]

    def environment(self) -> dict[str, str]:
        variables: dict[str, str] = self.ask("environment", dict[str, Text])
        return variables

    def interact(self, kind: str, *arguments: object, state: object = None) -> NoReturn:
        """Show the output so far, and ask the user. See `answer` and `state`."""
        raise Question(kind, arguments, None, state)

    def confirm(self, question: str, state: object = None, *, input_is_taken: bool = False) -> NoReturn:
        """The request comes again only if the user agrees."""
        self.interact("confirm", question, input_is_taken, state=state)

    @property
    def is_confirmed(self) -> bool:
        return self.terminal.resumed is not None

    def answer(self, kind: Any) -> Any:
        """The one that the user has just given, or None."""
        return self.terminal.resumed and _understood(self.terminal.resumed[0], kind)

    def state(self, kind: Any) -> Any:
        """What went with the question that the user has just answered, or None."""
        return self.terminal.resumed and _understood(self.terminal.resumed[1], kind)

    @contextlib.contextmanager
    def showing(self, line: Callable[[], str]) -> Iterator[None]:
        """Show signs of life, if the client has a terminal for them."""
        name = self.ask("progress", str, line()) if self.terminal.terminals[2] else None
        self.core.progress[name] = line
        try:
            yield
        finally:
            self.core.progress.pop(name, None)


def _understood(answer: object, kind: Any) -> Any:
    try:
        return from_json(answer, kind)
    except msgspec.ValidationError:
        raise UsageError("The client's answer is not understood. Run `slotfs restart`.") from None

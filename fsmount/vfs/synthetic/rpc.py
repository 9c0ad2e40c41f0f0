"""`.slot/rpc`: the protocol's requests about one slot, for callers who cannot reach the socket."""

import errno
import os
import stat
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from backends.anchor import failure
from backends.inbox import Inbox
from fsmount import protocol
from fsmount.protocol import Audience
from fsmount.routing import Router
from fsmount.vfs.nodes import Handle
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic import context
from fsmount.vfs.synthetic.base import Text, TextHandle, check_quoting
from fsmount.vfs.synthetic.once import Once
from fsmount.vfs.synthetic.propose import propose
from fsmount.vfs.synthetic.recall import recall
from fsmount.vfs.synthetic.remember import close_bullets, correct, memory_report, remember
from policy.callers import Caller
from policy.context.slot_context import SlotContext
from policy.notes.warnings import NoteWarning
from policy.recall.hits import Recalled
from policy.units import KIB

# Room for the longest text that `remember` takes, in base64, and for the words that it replaces.
_LARGEST_REQUEST = 192 * KIB


class Asking(NamedTuple):
    root: SlotRoot
    inbox: Inbox
    slots: SlotRegistry
    caller: Caller
    once: Once = Once(lambda: None)


async def _slot_context(asking: Asking, request: protocol.GetSlotContext) -> SlotContext:
    return await context.slot_context(asking.root.slot, asking.caller if request.as_read else None, wait=True)


async def _core(asking: Asking, request: protocol.GetCore) -> protocol.Core:
    return await context.core_of(asking.root.slot, asking.caller)


async def _warnings(asking: Asking, request: protocol.GetWarnings) -> list[NoteWarning]:
    return await asking.root.slot.warnings()


async def _recall(asking: Asking, request: protocol.Recall) -> Recalled:
    return await recall(asking.slots, asking.root.slot, asking.caller, request)


async def _explain(asking: Asking, request: protocol.Explain) -> str | None:
    refused = asking.root.slot.refusals.met_by(asking.caller.thread, request.errno, request.since)
    return refused and refused.message


async def _remember(asking: Asking, request: protocol.Remember) -> protocol.Remembered:
    root, caller, removed, close = asking.root, asking.caller, None, []
    with root.slot.refusals.noting(time.time, caller, "remember"):
        if request.replaces is not None:
            removed = await correct(root, caller, request.replaces, request.text, asking.once)
        else:
            close = await close_bullets(root, request.text or b"")
            await remember(root, caller, request.text or b"", asking.once)
    return msgspec.structs.replace(await memory_report(root), removed=removed, close=close)


async def _propose(asking: Asking, request: protocol.Propose) -> protocol.Proposed:
    with asking.root.slot.refusals.noting(time.time, asking.caller, "propose"):
        return protocol.Proposed(
            *await propose(asking.root.slot, asking.inbox, asking.caller, request.text, asking.once)
        )


async def _resolve(asking: Asking, request: protocol.Resolve) -> str:
    return await resolve(asking.root.slot, request.path, to_write=True, follow_last=request.follow_last)


_ROUTER = Router[Asking]()
_ROUTER.add(protocol.GetSlotContext, _slot_context)
_ROUTER.add(protocol.GetCore, _core)
_ROUTER.add(protocol.GetWarnings, _warnings)
_ROUTER.add(protocol.Recall, _recall)
_ROUTER.add(protocol.Explain, _explain)
_ROUTER.add(protocol.Remember, _remember)
_ROUTER.add(protocol.Propose, _propose)
_ROUTER.add(protocol.Resolve, _resolve)


class RpcFile(Text):
    """A caller writes one request, and then reads the reply.

    A read-only bind allows no writing. So a request that changes nothing can stand in the name instead.
    """

    mode = stat.S_IFREG | 0o644

    def __init__(self, root: SlotRoot, inbox: Inbox, slots: SlotRegistry, in_name: bytes | None) -> None:
        super().__init__(self._nothing, root.slot)
        self._asking, self._in_name = partial(Asking, root, inbox, slots), in_name

    async def _nothing(self, caller: Caller | None) -> bytes:
        return b""

    async def open(self, caller: Caller, flags: int) -> Handle:
        self.check_read(caller)
        asking = self._asking(caller)
        await check_quoting(asking.root.slot, caller)
        if self._in_name is not None:
            return TextHandle(self, caller, await _ROUTER.answer(asking, self._in_name, Audience.READER))
        return _Exchange(self, asking) if flags & os.O_ACCMODE else TextHandle(self, caller, b"")

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        is_exchange = saved[0] == "exchange"
        return (
            _Exchange(self, self._asking(caller), *saved[1:])
            if is_exchange
            else super().resume(caller, saved)
        )


class _Exchange(Handle):
    def __init__(
        self, node: RpcFile, asking: Asking, request: bytes = b"", reply: bytes = b"", note: object = None
    ) -> None:
        super().__init__(node, asking.caller)
        self._asking = asking._replace(once=Once(lambda: self.on_change(self), note))
        self._request, self._reply = request, reply

    def saved(self) -> tuple[object, ...]:
        return "exchange", self._request, self._reply, self._asking.once.note

    async def finish_write(self, offset: int, data: bytes) -> bool:
        return bool(self._reply) or len(self._request) == offset + len(data)

    async def write(self, offset: int, data: bytes) -> int:
        if self._reply or len(request := self._request + data) > _LARGEST_REQUEST:
            raise failure(errno.EFBIG)
        if request.endswith(b"\n"):
            self._reply = await _ROUTER.answer(self._asking, request, Audience.WRITER)
        self._request = request
        self.on_change(self)
        return len(data)

    async def read(self, offset: int, size: int) -> bytes:
        return self._reply[offset : offset + size]

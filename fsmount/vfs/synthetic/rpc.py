"""The protocol's requests about one slot, and `.slot/rpc`, for callers who cannot reach the socket."""

import errno
import json
import os
import stat
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from backends.anchor import failure
from fsmount import protocol
from fsmount.context import gathering, injection
from fsmount.context.rendering import render_context
from fsmount.context.slot_context import SlotContext
from fsmount.history.version_files import OpenVersions
from fsmount.learning import propose
from fsmount.learning.inbox import Inbox
from fsmount.notes import edit_file, forget, promote, remember
from fsmount.notes.file_tools import LARGEST_WRITE
from fsmount.protocol import Audience
from fsmount.recall import search
from fsmount.recall.hits import LONGEST_QUERY, SMALLEST_BUDGET, Hit, Recalled
from fsmount.recall.quoting import note_given
from fsmount.routing import Router
from fsmount.runs.scratchpads import Scratchpads
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.nodes import Handle
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Text, TextHandle, check_quoting
from policy.access.decision import correction_scope, decide_source
from policy.addresses import Address, SlotPath
from policy.callers import Caller, Run
from policy.errors import SlotfsError
from policy.notes.warnings import NoteWarning
from policy.text import decode, unwrapped
from policy.units import parse_budget

_LARGEST_REQUEST = LARGEST_WRITE * 4 // 3 + 8192  # Text travels in base64.


class SlotServices(NamedTuple):
    """The daemon's state that `.slot/` shows or adds to."""

    slots: SlotRegistry
    versions: OpenVersions
    inbox: Inbox
    scratchpads: Scratchpads


class Asking(NamedTuple):
    services: SlotServices
    root: SlotRoot
    caller: Caller
    receipt: Receipt


_ROUTER = Router[Asking]()


@_ROUTER.handles
async def _slot_context(asking: Asking, request: protocol.GetSlotContext) -> SlotContext:
    reader = asking.caller if request.as_read else None
    found = await gathering.slot_context(slots := asking.services.slots, asking.root.slot, reader, wait=True)
    if reader and reader.reads_for and found.notes:
        await note_given(slots, reader, [found], render_context("", [found]).text)
    return found


@_ROUTER.handles
async def _core(asking: Asking, request: protocol.GetCore) -> protocol.Core:
    return await gathering.core_of(asking.root.slot, asking.caller)


@_ROUTER.handles
async def _warnings(asking: Asking, request: protocol.GetWarnings) -> list[NoteWarning]:
    return await asking.root.slot.warnings()


@_ROUTER.handles
async def _recall(asking: Asking, request: protocol.Recall) -> Recalled:
    found = await search.recall(asking.services.slots, asking.root.slot, asking.caller, request)
    injection.note_injected(
        asking.services.scratchpads.records, asking.caller.reads_for, (h.text for h in found.hits)
    )
    return (
        found if request.with_conversations else found._replace(hits=[cast(Hit, h[:6]) for h in found.hits])
    )


@_ROUTER.handles
async def recall_command(asking: Asking, request: protocol.RecallCommand) -> protocol.Printout:
    only = asking.root.slot.spec.address if request.slot else None
    query, budget = request.query[:LONGEST_QUERY], min(parse_budget(request.budget, SMALLEST_BUDGET), 2**62)
    found = await _recall(
        asking, protocol.Recall(query, request.limit, budget, request.mission, only, request.everything, True)
    )
    return protocol.Printout.of_recall(found, as_json=request.as_json)


@_ROUTER.handles
async def _hook(asking: Asking, request: protocol.Hook) -> protocol.Json:
    return await injection.answer_hook(
        asking.services.slots, asking.services.scratchpads.records, asking.caller, request
    )


@_ROUTER.handles
async def _explain(asking: Asking, request: protocol.Explain) -> str | None:
    refused = asking.root.slot.refusals.met_by(asking.caller.thread, request.errno, request.since)
    return refused and refused.message


@_ROUTER.handles
async def _remember(asking: Asking, request: protocol.Remember) -> protocol.Remembered:
    (_, root, caller, receipt), slots = asking, asking.services.slots
    with root.slot.refusals.noting(time.time, caller, "remember"):
        injection.note_injected(
            asking.services.scratchpads.records, caller.run, [unwrapped(decode(request.text or b""))]
        )
        if request.replaces is None:
            return await remember.remember(root, caller, request.text or b"", receipt)
        others = correction_scope(caller, slots.config, root.slot.spec) if request.anywhere else []
        roots = [root, *map(slots.root_of, others)]
        return await forget.correct(roots, caller, request.replaces, request.text, receipt)


@_ROUTER.handles
async def remember_command(asking: Asking, request: protocol.RememberCommand) -> protocol.Printout:
    text = None if request.text is None else os.fsencode(request.text)
    done = await _remember(asking, protocol.Remember(text, request.replaces, not request.slot))
    verb, undo_id = (
        "forgotten" if text is None else "remembered",
        asking.caller.is_owner and asking.caller.author.run,
    )
    if request.as_json:
        fields = done.to_json(verb) | ({"run": undo_id} if undo_id else {})
        return protocol.Printout(json.dumps(fields, indent=2) + "\n")
    return protocol.Printout(done.to_text(verb, undo_id or None))


@_ROUTER.handles
async def _propose(asking: Asking, request: protocol.Propose) -> protocol.Proposed:
    services, root, caller, receipt = asking
    with root.slot.refusals.noting(time.time, caller, "propose"):
        done = await propose.propose(root.slot, services.inbox, caller, request.text, receipt)
    # An MCP server of release 0.2 may be asking, which refuses the later fields.
    return protocol.Proposed(done.submission[:7], [one[:7] for one in done.replaced], done.is_waiting)  # type: ignore[arg-type, misc]


@_ROUTER.handles
async def _edit_file(asking: Asking, request: protocol.EditFile) -> None:
    _, root, caller, receipt = asking
    with root.slot.refusals.noting(time.time, caller, request.how):
        await edit_file.edit_file(root, caller, request, receipt)


@_ROUTER.handles
async def _promote(asking: Asking, request: protocol.Promote) -> SlotPath:
    (services, root, caller, receipt), (address, path) = asking, request.source
    origin = _slot_at(services, address)
    try:
        with root.slot.refusals.noting(time.time, caller, "promote"):
            decide_source(caller, services.slots.config, root.slot.spec, origin.spec, path)
            return await promote.promote(
                origin, path, root, request.path, caller, receipt, overwrite=request.overwrite
            )
    except OSError as error:
        raise SlotfsError(f"Nothing was promoted. {str(error.strerror).rstrip('.')}.") from None


def _slot_at(services: SlotServices, address: Address) -> Slot:
    if address in services.slots.config.searchable:
        return services.slots.root_of(address).slot
    if address.is_memory or not services.slots.config.has_scratchpads(address.names[0]):
        raise SlotfsError(f"There is no {address}. Check the path.")
    return services.slots.new_scratchpad(Run(*address.names)).slot


class RpcFile(Text):
    """A caller writes one request, and then reads the reply.

    A read-only bind allows no writing. So a request that changes nothing can stand in the name instead.
    """

    mode = stat.S_IFREG | 0o644

    def __init__(self, services: SlotServices, root: SlotRoot, in_name: bytes | None) -> None:
        super().__init__(slot=root.slot)
        self._services, self._root, self._in_name = services, root, in_name

    async def answer(self, caller: Caller, request: bytes, role: Audience, receipt: Receipt) -> bytes:
        return await _ROUTER.answer(Asking(self._services, self._root, caller, receipt), request, role)

    async def open(self, caller: Caller, flags: int) -> Handle:
        self.check_read(caller)
        await check_quoting(self._root.slot, caller)
        if self._in_name is not None:
            return TextHandle(
                self, caller, await self.answer(caller, self._in_name, Audience.READER, Receipt())
            )
        return _Exchange(self, caller) if flags & os.O_ACCMODE else TextHandle(self, caller, b"")

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        return (
            _Exchange(self, caller, *saved[1:]) if saved[0] == "exchange" else super().resume(caller, saved)
        )


class _Exchange(Handle):
    node: RpcFile

    def __init__(
        self, node: RpcFile, caller: Caller, request: bytes = b"", reply: bytes = b"", note: object = None
    ) -> None:
        super().__init__(node, caller)
        self._request, self._reply, self._receipt = (
            request,
            reply,
            Receipt(lambda: self.on_change(self), note),
        )

    def saved(self) -> tuple[object, ...]:
        return "exchange", self._request, self._reply, self._receipt.note

    async def finish_write(self, offset: int, data: bytes) -> bool:
        return bool(self._reply) or len(self._request) == offset + len(data)

    async def write(self, offset: int, data: bytes) -> int:
        if self._reply or len(request := self._request + data) > _LARGEST_REQUEST:
            raise failure(errno.EFBIG)
        if request.endswith(b"\n"):
            self._reply = await self.node.answer(self.caller, request, Audience.WRITER, self._receipt)
        self._request = b"" if self._reply else request
        self.on_change(self)
        return len(data)

    async def read(self, offset: int, size: int) -> bytes:
        return self._reply[offset : offset + size]

"""A mission's slots as folders, found alike inside a run and outside one."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import SlotFiles, files_in
from fsmount.client.launch import mounted
from fsmount.client.quick import working_folder
from fsmount.client.rpc import ask_slot, hand_in, is_copy
from fsmount.context.slot_context import SCRATCH_CONTEXT, SlotContext, missing_slot
from fsmount.host.membership import Membership, current_run
from fsmount.host.places import slot_folder
from fsmount.protocol.team import ListUnusable
from fsmount.recall.hits import LONGEST_QUERY, Recalled
from policy.addresses import SHARED, Address, resolve_slot
from policy.errors import SlotfsError
from policy.names import CONTEXT_FILE, CONTROL_FOLDER, MISSION_SLOT, SCRATCH_SLOT, behind_socket


class Slots(NamedTuple):
    mission: str
    folders: dict[Address, str]
    mountpoint: str | None = None
    """None inside a run."""
    lacks_scratchpad: bool = False
    """Whether the mission has scratchpads, but this process has none, being in no run."""

    @classmethod
    def in_mount(cls, mission: str, mountpoint: str, addresses: Iterable[Address]) -> "Slots":
        return cls(mission, {address: slot_folder(mountpoint, address) for address in addresses})

    def address(self, given: str) -> Address:
        """`given` is a name or an address."""
        return resolve_slot(given, self.folders, self.mission)

    def folder(self, given: str) -> str:
        return self.folders[self.address(given)]

    def files(self, given: str) -> SlotFiles:
        return files_in(self.folder(given))

    def to_search(self, slot: str | None) -> Address | None:
        """The memory or packet that is named, or else one through which to search them all."""
        memories = [address for address in self.folders if address.traits.recall]
        if slot:
            return resolve_slot(slot, memories, self.mission, "memory")
        return min(memories, key=lambda address: is_copy(self.folders[address]), default=None)

    def recall(self, query: str, limit: int, budget: int, slot: str | None = None) -> Recalled:
        if (asked := self.to_search(slot)) is None:
            return Recalled([])
        only = asked if slot else None
        request = protocol.Recall(
            query[:LONGEST_QUERY], limit, budget, self.mission, only, with_conversations=True
        )
        return hand_in(self.folders[asked], request)

    def contexts(self, *, as_read: bool = True) -> list[SlotContext]:
        """Unless `as_read` is false, the run is taken to have read the notes in them."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as pool:  # At once, so that waits for servers do not add up.
            contexts = list(pool.map(lambda address: self._slot_context(address, as_read), self.folders))
        return contexts + ([SCRATCH_CONTEXT] if self.lacks_scratchpad else [])

    def _slot_context(self, address: Address, as_read: bool) -> SlotContext:
        if not address.is_memory:
            return SCRATCH_CONTEXT
        try:
            return ask_slot(self.folders[address], protocol.GetSlotContext(as_read))
        except FileNotFoundError:
            context = missing_slot(address.slot_name, address)
            return context._replace(availability=None) if is_copy(self.folders[address]) else context


def find_slots(mission: str | None) -> Slots:
    """Outside a run, this mounts if needed."""
    if member := current_run():
        return _slots_of_this_run(member, mission)

    daemon = mounted()
    mission = choose_mission(daemon, mission)
    listed = daemon.ask(protocol.ListSlots(mission))
    slots = Slots.in_mount(mission, daemon.mountpoint, [*listed.memories, *listed.read_only])
    return slots._replace(mountpoint=daemon.mountpoint, lacks_scratchpad=listed.has_scratchpad)


def choose_mission(daemon: Daemon, named: str | None, run: str | None = None) -> str:
    """The one that is `named`, else that of the `run` to be resumed, else the project's, else the default."""
    return daemon.ask(protocol.ChooseMission(named, run, working_folder()))


def missing_memories(daemon: Daemon, mission: str, *, required: bool) -> list[str]:
    """What to tell the user of them. If they are `required`, that is an error."""
    found = [f"{slot} is unavailable. {why}" for slot, why in daemon.ask(ListUnusable(mission)).items()]
    if found and required:
        raise SlotfsError(f"Nothing was started, because of --require-memory. {' '.join(found)}")
    return found


def find_memory(mission: str | None, name: str) -> str:
    """A slot's folder. The owner may name any shared memory or address, whatever the mission."""
    if current_run() or name in (MISSION_SLOT, SCRATCH_SLOT):
        return find_slots(mission).folder(name)

    daemon = mounted()
    return daemon.folder_of(resolve_slot(name, daemon.ask(protocol.ListMemories()), None, "memory"))


def printout(name: str, fields: dict[str, object]) -> tuple[str, str]:
    """What `quick.printout` gives, in every case."""
    kind = protocol.RecallCommand if name == protocol.RecallCommand.wire_name() else protocol.RememberCommand
    request: protocol.RecallCommand | protocol.RememberCommand = protocol.from_json(fields, kind)
    if current_run() is None or fields.get("everything"):
        reply = mounted().ask(request)
    elif isinstance(request, protocol.RememberCommand):
        reply = hand_in(find_slots(request.mission).folder(request.slot or MISSION_SLOT), request)
    elif asked := (slots := find_slots(request.mission)).to_search(request.slot):
        reply = hand_in(slots.folders[asked], msgspec.structs.replace(request, folder=None))
    else:
        reply = protocol.Printout.of_recall(Recalled([]), as_json=request.as_json)
    return reply.text, reply.notice


def _slots_of_this_run(member: Membership, mission: str | None) -> Slots:
    top, own = member.slots, member.mission
    if mission not in (None, own):
        raise SlotfsError(f"This run belongs to mission {own}, and cannot reach {mission}. Drop --mission.")
    try:
        names = sorted(set(os.listdir(top)) - {CONTEXT_FILE})
    except OSError as error:
        raise SlotfsError(
            f"Cannot list $SLOTFS_SLOTS, {top}: {error.strerror}. Outside a run, unset it."
        ) from None

    def address_of(name: str) -> Address:
        address = Address.of_slot(name, own, member.run)
        # A shared memory may be named like a packet, or like the conversations.
        is_shared = not address.traits.writable and os.path.exists(f"{top}/{name}/{CONTROL_FOLDER}/history")
        return Address.of(SHARED, name) if is_shared else address

    def folder_of(name: str) -> str:
        return real if behind_socket(real := os.path.realpath(f"{top}/{name}")) else f"{top}/{name}"

    return Slots(own, {address_of(name): folder_of(name) for name in names})

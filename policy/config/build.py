"""Joining the blocks of all files into one `Config`."""

import contextlib
import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from policy.addresses import CONVERSATIONS, MISSIONS, PACKETS, SHARED, Address
from policy.config import squadron
from policy.config.model import Config, Mission, Project, projects_by_folder
from policy.config.settings import read_backend, read_policy, read_project, read_sandbox, suggest
from policy.config.starter import STARTER_MEMORY
from policy.config.syntax import Block, parse
from policy.config.values import Evaluator, Loader
from policy.errors import ConfigError
from policy.kinds import SlotKind
from policy.names import (
    CONTEXT_FILE,
    DEFAULT_MISSION,
    MISSION_SLOT,
    PACKET_PREFIX,
    PERSONAL_DESCRIPTION,
    PERSONAL_SLOT,
    SCRATCH_SLOT,
    name_fault,
)
from policy.runs.sandbox import SandboxSettings
from policy.slots import Rules, SlotSpec
from policy.sources import IN_STORE, PacketSource, Source

_OUR_BLOCKS = ("policy", "backend", "project", "sandbox")
_CONVERSATIONS = "What was said in earlier conversations"


def build_config(files: Mapping[str, str], load: Loader, kinds: Mapping[str, type[Source]]) -> Config:
    """`files` maps each file's name to its text, and `kinds` each backend type to its source.

    Raises ConfigError for the first fault.
    """
    blocks = [block for file, text in files.items() for block in parse(file, text).blocks()]
    for block in blocks:
        _refuse_misnamed(block)
    values = _evaluator(blocks, load)
    shared = _by_label(blocks, "memory", squadron.declared_name)
    mission_blocks = _by_label(blocks, "mission", squadron.declared_name)
    packet_blocks = _by_label(blocks, "packet", squadron.declared_name)
    _refuse_taken_names(shared, mission_blocks, packet_blocks)
    missions = {
        name: squadron.read_mission(block, shared, packet_blocks, values)
        for name, block in mission_blocks.items()
    }

    policies = _by_label(blocks, "policy", _address)
    backends = _by_label(blocks, "backend", _address)

    def refined(rules: Rules, label: str) -> Rules:
        return replace(rules, **read_policy(policies[label], values)) if label in policies else rules

    defaults = refined(Rules(), "")

    def memory(address: Address, kind: SlotKind, description: str, users: Iterable[str]) -> SlotSpec:
        source = read_backend(backends[address], values, kinds) if address in backends else IN_STORE
        rules = refined(defaults, address)
        return SlotSpec(address, address.slot_name, kind, description, rules, frozenset(users), source)

    specs = []
    for name, block in shared.items():
        users = (user for user, mission in missions.items() if name in mission.shared)
        description = squadron.read_description(block, values)
        specs.append(memory(Address.of(SHARED, name), SlotKind.SHARED, description, users))
    for name, mission in missions.items():
        if description := mission.memory_description:
            specs.append(memory(Address.of(MISSIONS, name), SlotKind.MISSION, description, [name]))
    projects = [(_mission_named(block, missions), block) for block in blocks if block.type == "project"]
    implicit = []
    # A mission that was written by hand has only the memories that it lists.
    is_starters = (
        DEFAULT_MISSION in missions and missions[DEFAULT_MISSION].memory_description == STARTER_MEMORY
    )
    persons = {name for name, _ in projects} | ({DEFAULT_MISSION} if is_starters else set())
    if persons and PERSONAL_SLOT not in (*shared, *missions):
        implicit.append(
            memory(Address.of(SHARED, PERSONAL_SLOT), SlotKind.SHARED, PERSONAL_DESCRIPTION, persons)
        )
    memories = {spec.address: spec for spec in sorted(specs + implicit, key=lambda spec: spec.address)}

    # Defaults that guard memory would make a scratchpad useless; it takes them only from its own block.
    scratch_defaults = replace(defaults, protected=(), read_only=False)
    folders = [f"scratchpads/{name}" for name, mission in missions.items() if mission.has_scratchpad]
    scratch_rules = {folder: refined(scratch_defaults, folder) for folder in folders}
    for label in policies:
        folder, _, run = label.rpartition("/")
        if folder in folders and not name_fault(run):
            scratch_rules[label] = refined(scratch_rules[folder], label)

    conversations = {}
    for name in missions:
        address = Address.of(CONVERSATIONS, name)
        rules = replace(refined(defaults, address), warn=(), inject=(), protected=(), read_only=True)
        conversations[address] = SlotSpec(
            address, address.slot_name, address.kind, _CONVERSATIONS, rules, frozenset([name])
        )
        implicit += [conversations[address]] if rules.conversations else []

    _refuse_unknown_addresses(
        {label: policies[label] for label in policies if label}, [*memories, *scratch_rules, *conversations]
    )
    _refuse_unknown_addresses(backends, memories)
    sandboxes = _sandboxes(blocks, missions, values)
    packets = _packets(packet_blocks, missions, defaults, values)
    return Config(
        memories,
        {
            name: Mission(
                name,
                tuple(sorted(spec.address for spec in specs if name in spec.missions)),
                mission.has_scratchpad,
                sandboxes[name],
                tuple(a for a, spec in packets.items() if name in spec.missions),
                tuple(spec.address for spec in implicit if name in spec.missions),
            )
            for name, mission in missions.items()
        },
        defaults,
        scratch_rules,
        projects_by_folder(
            (folder, Project(name, block.where, has_subfolders))
            for name, block in projects
            for folders, has_subfolders in [read_project(block, values)]
            for folder in folders
        ),
        packets,
        conversations,
    )


def _evaluator(blocks: Iterable[Block], load: Loader) -> Evaluator:
    variables = [(block.labels, block.attributes()) for block in blocks if block.type == "variable"]
    return Evaluator(
        {labels[0]: found["default"] for labels, found in variables if labels and "default" in found}, load
    )


def _packets(
    blocks: Mapping[str, Block],
    missions: Mapping[str, squadron.MissionBlock],
    defaults: Rules,
    values: Evaluator,
) -> dict[Address, SlotSpec]:
    rules, packets = Rules(warn=(), inject=(), read_only=True, scan_secrets=defaults.scan_secrets), {}
    for name, block in sorted(blocks.items()):
        address, (source, description) = Address.of(PACKETS, name), squadron.read_packet(block, values)
        users = frozenset(user for user, mission in missions.items() if name in mission.packets)
        packets[address] = SlotSpec(
            address, address.slot_name, SlotKind.PACKET, description, rules, users, source
        )
    return packets


def _sandboxes(
    blocks: list[Block], missions: Collection[str], values: Evaluator
) -> dict[str, SandboxSettings]:
    """Each mission's sandbox settings."""
    labelled = _by_label(blocks, "sandbox", lambda b: _mission_named(b, missions) if b.labels else "")
    settings = {label: read_sandbox(block, values) for label, block in labelled.items()}
    unset = SandboxSettings()
    return {name: settings.get("", unset).refined(settings.get(name, unset)) for name in missions}


def _mission_named(block: Block, missions: Collection[str]) -> str:
    name = squadron.declared_name(block)
    if name not in missions:
        raise ConfigError(block.where, f"there is no mission `{name}`", suggest(name, missions))
    return name


def declared_folders(file: str, text: str, kinds: Mapping[str, type[Source]]) -> list[str]:
    """The folder of each backend in one file, as far as that file alone tells."""
    try:
        blocks = [block for block in parse(file, text).blocks() if block.type == "backend"]
        sources = (read_backend(block, Evaluator({}, _no_loading), kinds) for block in blocks)
        return [folder for source in sources for folder in source.folders[:1]]
    except ConfigError:
        return []


def declared_packets(files: Mapping[str, str]) -> list[PacketSource]:
    """The packets that `files` declare. Errors are skipped, since a file may be a packet's broken sample.

    Of two variables with one name, that of the earlier file counts.
    """
    blocks: list[Block] = []
    for file, text in files.items():
        with contextlib.suppress(ConfigError):
            found = parse(file, text).blocks() if "packet" in text or "variable" in text else []
            blocks += [
                block for block in found if block.type in ("packet", "variable") and block.attributes()
            ]
    values, sources = _evaluator(reversed(blocks), _no_loading), []
    for block in blocks:
        with contextlib.suppress(ConfigError):
            sources += [squadron.read_packet_source(block, values)] if block.type == "packet" else []
    return sources


def _no_loading(file: str, name: str) -> str:
    raise ValueError(name)


def _refuse_misnamed(block: Block) -> None:
    if block.type == "shared_folder":
        name = block.labels[0] if block.labels else "NAME"
        raise ConfigError(
            block.where,
            "there is no `shared_folder` block",
            f'Write memory "{name}" {{ description = "..." }}',
        )
    # Unknown blocks are Squadron's, but ignoring a near miss of ours would drop a rule in silence.
    for ours in difflib.get_close_matches(block.type.lower(), _OUR_BLOCKS, n=1, cutoff=0.82):
        if block.type != ours:
            raise ConfigError(block.where, f"there is no `{block.type}` block", f"Write `{ours}`")


def _address(block: Block) -> str:
    if len(block.labels) > 1:
        raise ConfigError(
            block.where, "this block has several labels", f'Write one address: {block.type} "shared/NAME"'
        )
    return block.labels[0] if block.labels else ""


def _by_label(blocks: list[Block], kind: str, label_of: Callable[[Block], str]) -> dict[str, Block]:
    found: dict[str, Block] = {}
    for block in blocks:
        if block.type == kind and found.setdefault(label := label_of(block), block) is not block:
            raise ConfigError(
                block.where,
                f"{kind} `{label or 'without a label'}` is declared twice, first at {found[label].where}",
                "Merge the two, or rename one",
            )
    return found


def _refuse_taken_names(
    shared: Mapping[str, Block], missions: Collection[str], packets: Collection[str]
) -> None:
    for name, block in shared.items():
        if name in (MISSION_SLOT, SCRATCH_SLOT, CONTEXT_FILE):
            raise ConfigError(block.where, f"the name `{name}` is reserved in every run", "Rename the memory")
        if name in missions:
            raise ConfigError(block.where, f"`{name}` is also a mission's name", "Rename one of them")
        if name.startswith(PACKET_PREFIX) and name.removeprefix(PACKET_PREFIX) in packets:
            raise ConfigError(block.where, f"`{name}` is also a packet's name in a run", "Rename one of them")


def _refuse_unknown_addresses(blocks: Mapping[str, Block], addresses: Collection[str]) -> None:
    for label, block in blocks.items():
        if label not in addresses:
            raise ConfigError(
                block.where,
                f'"{label}" is not the address of a slot that takes a `{block.type}` block',
                suggest(label, addresses),
            )

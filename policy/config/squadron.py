"""Squadron's `memory`, `packet` and `mission` blocks. What else Squadron puts in a mission is ignored."""

from collections.abc import Collection
from typing import NamedTuple

from policy.config.readers import Value
from policy.config.settings import suggest
from policy.config.syntax import Block
from policy.config.values import Evaluator
from policy.errors import ConfigError
from policy.names import MISSION_SLOT, SCRATCH_SLOT, name_fault
from policy.sources import PacketSource

_USE_SCRATCHPAD = "Write scratchpad = true"
_USE_MEMORY = 'Write memory { description = "..." }'
_RETIRED_BLOCKS = {"folder": _USE_MEMORY, "run_folder": _USE_SCRATCHPAD, "scratchpad": _USE_SCRATCHPAD}


class MissionBlock(NamedTuple):
    shared: tuple[str, ...]
    memory_description: str
    """Empty if the mission has no memory of its own."""
    has_scratchpad: bool
    packets: tuple[str, ...]


def declared_name(block: Block) -> str:
    if len(block.labels) != 1:
        raise ConfigError(
            block.where, f"a `{block.type}` block needs one name", f'Write {block.type} "NAME" {{ ... }}'
        )
    name = block.labels[0]
    if fault := name_fault(name):
        raise ConfigError(
            block.where, f'the name "{name[:60]}" {fault}', "Choose one of letters, digits, `-` and `_`"
        )
    return name


def _unknown_parts(block: Block, *known: str) -> list[tuple[str, str]]:
    """The name and the line of each attribute that is not `known`, and of each inner block."""
    attributes = [(name, found.where) for name, found in block.attributes().items() if name not in known]
    return attributes + [(inner.type, inner.where) for inner in block.blocks()]


def _setting(block: Block, name: str, values: Evaluator, default: Value = None) -> tuple[Value, str]:
    """An attribute's value and line. If the block lacks it, the default and the block's line."""
    attribute = block.attributes().get(name)
    return (values.value(attribute), attribute.where) if attribute else (default, block.where)


def read_description(block: Block, values: Evaluator) -> str:
    for name, where in _unknown_parts(block, "description"):
        remedy = {
            "path": 'Set the path in a backend block: backend "ADDRESS" { type = "directory", path = "..." }',
            "editable": "Remove it; `read_only` in a `policy` block keeps agents from writing",
        }.get(name, "Remove it; only `description` belongs here")
        raise ConfigError(where, f"a `memory` block cannot have `{name}`", remedy)
    description, where = _setting(block, "description", values)
    if not isinstance(description, str) or not description.strip():
        remedy = 'Add description = "..." to tell agents what it is for'
        raise ConfigError(where, "this memory has no description", remedy)
    return description.strip()


def read_packet(block: Block, values: Evaluator) -> tuple[PacketSource, str]:
    """A packet's folder and description."""
    if block.labels[0] in (MISSION_SLOT, SCRATCH_SLOT):
        raise ConfigError(block.where, f"the name `{block.labels[0]}` is reserved", "Rename the packet")
    for name, where in _unknown_parts(block, "path", "description"):
        remedy = "Remove it; only `path` and `description` belong here"
        raise ConfigError(where, f"a `packet` block cannot have `{name}`", remedy)
    description, where = _setting(block, "description", values)
    if not isinstance(description, str | None):
        raise ConfigError(where, "this description is not text", "Put it in quotes")
    return read_packet_source(block, values), (description or "").strip() or "Reference files"


def read_packet_source(block: Block, values: Evaluator) -> PacketSource:
    path, where = _setting(block, "path", values)
    if not isinstance(path, str) or not path.strip() or "\0" in path:
        raise ConfigError(where, "this packet has no path", 'Add path = "./FOLDER"')
    if path.startswith(("/", "~/")):
        remedy = "Start it at this file's folder, or with `@/` at the config's top folder"
        raise ConfigError(where, "a packet's path cannot be absolute", remedy)
    return PacketSource(path, declared_at=where)


def read_mission(
    block: Block, shared_names: Collection[str], packet_names: Collection[str], values: Evaluator
) -> MissionBlock:
    description = ""
    for inner in block.blocks():
        if inner.type in _RETIRED_BLOCKS:
            raise ConfigError(
                inner.where, f"a mission has no `{inner.type}` block", _RETIRED_BLOCKS[inner.type]
            )
        if inner.type != "memory":
            continue
        if description:
            raise ConfigError(inner.where, "this is the mission's second `memory` block", "Keep one of them")
        if inner.labels:
            raise ConfigError(inner.where, "a mission's own memory has no name", _USE_MEMORY)
        description = read_description(inner, values)

    attributes = block.attributes()
    if "folders" in attributes:
        raise ConfigError(attributes["folders"].where, "a mission has no `folders`", "Write memories = [...]")
    if "memory" in attributes:
        raise ConfigError(attributes["memory"].where, "`memory` is a block", _USE_MEMORY)
    scratchpad, where = _setting(block, "scratchpad", values, False)
    if not isinstance(scratchpad, bool):
        raise ConfigError(where, "`scratchpad` is not a boolean", _USE_SCRATCHPAD)
    users = [block, *(inner for inner in block.blocks() if inner.type == "task")]
    packets = [name for user in users for name in _names_in(user, "packets", "packet", packet_names, values)]
    shared = _names_in(block, "memories", "memory", shared_names, values)
    return MissionBlock(shared, description, scratchpad, tuple(dict.fromkeys(packets)))


def _names_in(
    block: Block, key: str, noun: str, declared: Collection[str], values: Evaluator
) -> tuple[str, ...]:
    names, where = _setting(block, key, values, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(where, f"`{key}` is not a list of them", f"Write {key} = [{key}.NAME]")
    listed = tuple(dict.fromkeys(map(str, names)))
    for name in listed:
        if name not in declared:
            remedy = f'Declare {noun} "{name}", or name another. {suggest(name, declared)}'
            raise ConfigError(where, f"there is no {noun} `{name}`", remedy)
    return listed

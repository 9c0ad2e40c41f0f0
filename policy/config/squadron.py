"""The `memory` and `mission` blocks, which are Squadron's. What else Squadron puts there is ignored."""

from collections.abc import Collection
from typing import NamedTuple

from policy.config.settings import suggest
from policy.config.syntax import Block
from policy.config.values import Evaluator
from policy.errors import ConfigError
from policy.names import name_fault

_USE_SCRATCHPAD = "Write scratchpad = true"
_RETIRED_BLOCKS = {
    "folder": 'Write memory { description = "..." }',
    "run_folder": _USE_SCRATCHPAD,
    "scratchpad": _USE_SCRATCHPAD,
}


class MissionBlock(NamedTuple):
    shared: tuple[str, ...]
    memory_description: str | None
    has_scratchpad: bool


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


def read_description(block: Block, values: Evaluator) -> str:
    attributes = block.attributes()
    others = [(name, attribute.where) for name, attribute in attributes.items() if name != "description"]
    for name, where in others + [(inner.type, inner.where) for inner in block.blocks()]:
        remedy = {
            "path": 'Set the path in a backend block: backend "ADDRESS" { type = "directory", path = "..." }',
            "editable": "Remove it; `read_only` in a `policy` block keeps agents from writing",
        }.get(name, "Remove it; only `description` belongs here")
        raise ConfigError(where, f"a `memory` block cannot have `{name}`", remedy)
    attribute = attributes.get("description")
    description = values.value(attribute) if attribute else None
    if not isinstance(description, str) or not description.strip():
        raise ConfigError(
            (attribute or block).where,
            "this memory has no description",
            'Add description = "..." to tell agents what it is for',
        )
    return description.strip()


def read_mission(block: Block, shared_names: Collection[str], values: Evaluator) -> MissionBlock:
    description = None
    for inner in block.blocks():
        if inner.type in _RETIRED_BLOCKS:
            raise ConfigError(
                inner.where, f"a mission has no `{inner.type}` block", _RETIRED_BLOCKS[inner.type]
            )
        if inner.type != "memory":
            continue
        if description is not None:
            raise ConfigError(inner.where, "this is the mission's second `memory` block", "Keep one of them")
        if inner.labels:
            raise ConfigError(inner.where, "a mission's own memory has no name", _RETIRED_BLOCKS["folder"])
        description = read_description(inner, values)

    attributes = block.attributes()
    if "folders" in attributes:
        raise ConfigError(attributes["folders"].where, "a mission has no `folders`", "Write memories = [...]")
    if "memory" in attributes:
        raise ConfigError(attributes["memory"].where, "`memory` is a block", _RETIRED_BLOCKS["folder"])
    scratchpad = values.value(attributes["scratchpad"]) if "scratchpad" in attributes else False
    if not isinstance(scratchpad, bool):
        raise ConfigError(attributes["scratchpad"].where, "`scratchpad` is not a boolean", _USE_SCRATCHPAD)
    return MissionBlock(_listed_memories(block, shared_names, values), description, scratchpad)


def _listed_memories(block: Block, shared_names: Collection[str], values: Evaluator) -> tuple[str, ...]:
    attribute = block.attributes().get("memories")
    if attribute is None:
        return ()
    names = values.value(attribute)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(
            attribute.where, "`memories` is not a list of them", "Write memories = [memories.NAME]"
        )
    listed = tuple(dict.fromkeys(map(str, names)))
    for name in listed:
        if name not in shared_names:
            raise ConfigError(
                attribute.where,
                f"there is no memory `{name}`",
                f'Declare memory "{name}", or name another. {suggest(name, shared_names)}',
            )
    return listed

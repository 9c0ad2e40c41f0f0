"""Our own blocks. Unlike Squadron's, they allow nothing unknown."""

import contextlib
import difflib
import posixpath
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, get_args

from policy.access.patterns import compiled
from policy.addresses import CONVERSATIONS, SCRATCHPADS
from policy.config.readers import Readers, Value, read_duration, read_flag, read_size, read_text
from policy.config.syntax import Block
from policy.config.values import Evaluator
from policy.errors import ConfigError
from policy.runs.sandbox import SandboxSettings, Tmpdir
from policy.sources import Source


def _patterns(value: Value) -> tuple[str, ...]:
    try:
        if isinstance(value, list):
            return compiled(tuple(read_text(line) for line in value)).lines
    except ValueError:
        pass
    raise ValueError('a list of gitignore patterns, such as ["/*.md", "notes/**"]')


_ANY_SLOT: Readers = {"protected": _patterns, "read_only": read_flag}
_SCRATCHPAD: Readers = {**_ANY_SLOT, "scratch_quota": read_size}
_MEMORY: Readers = {
    **_ANY_SLOT,
    "warn_at": read_size,
    "warn": _patterns,
    "inject": _patterns,
    "personal": _patterns,
    "history_keep": read_duration,
    "history_max_file": read_size,
    "scan_secrets": read_flag,
}
_CONVERSATIONS: Readers = {
    "conversations": read_flag,
    "conversations_keep": read_duration,
    "prompt_recall": read_flag,
    "tool_recall": read_flag,
}
_DEFAULTS: Readers = {**_MEMORY, **_SCRATCHPAD, **_CONVERSATIONS, "sweep_every": read_duration}


def read_policy(block: Block, values: Evaluator) -> dict[str, Any]:
    """The fields of `Rules` that the block sets."""
    if not block.labels:
        return _read(block, _DEFAULTS, values)
    area = block.labels[0].partition("/")[0]
    readers = {SCRATCHPADS: _SCRATCHPAD, CONVERSATIONS: _CONVERSATIONS}.get(area, _MEMORY)
    for name, attribute in block.attributes().items():
        if name in _DEFAULTS and name not in readers:
            raise ConfigError(
                attribute.where,
                f"`{name}` does not apply to {block.labels[0]}",
                "Move it to the `policy` block without a label"
                + (', or to `policy "conversations/MISSION"`' if name in _CONVERSATIONS else ""),
            )
    return _read(block, readers, values)


def _paths(file: str, value: Value) -> tuple[str, ...]:
    """A relative path starts at the declaring `file`."""
    with contextlib.suppress(ValueError):
        if isinstance(value, list):
            return tuple(
                path if path.startswith("~") else posixpath.join(posixpath.dirname(file), path)
                for path in map(read_text, value)
            )
    raise ValueError('a list of paths, such as ["~/src/app"]')


def _tmpdir(value: Value) -> Value:
    if value not in get_args(Tmpdir):
        raise ValueError(" or ".join(f'"{choice}"' for choice in get_args(Tmpdir)))
    return value


def read_sandbox(block: Block, values: Evaluator) -> SandboxSettings:
    lists = dict.fromkeys(("write", "read", "hide", "devices"), partial(_paths, block.file))
    flags = dict.fromkeys(("network", "direct_scratch", "key_agents"), read_flag)
    readers: Readers = {**lists, **flags, "tmpdir": _tmpdir}
    return SandboxSettings(**_read(block, readers, values))


def read_project(block: Block, values: Evaluator) -> tuple[list[str], bool]:
    """Its folders, and whether it has their subfolders too."""
    settings = _read(block, {"folders": partial(_paths, block.file), "subfolders": read_flag}, values)
    if "folders" not in settings:
        raise ConfigError(block.where, "`folders` is missing", 'Add folders = ["PATH"]')
    return list(settings["folders"]), settings.get("subfolders", True)


def read_backend(block: Block, values: Evaluator, kinds: Mapping[str, type[Source]]) -> Source:
    attributes = block.attributes()
    kind = attributes.get("type")
    name = str(values.value(kind)) if kind else ""
    if name not in kinds:
        raise ConfigError(
            (kind or block).where,
            f"there is no backend type `{name}`" if kind else "`type` is missing",
            "Write type = " + " or ".join(f'"{known}"' for known in kinds),
        )
    settings = _read(block, {"type": read_text, **kinds[name].settings}, values)
    del settings["type"]
    return kinds[name].from_block(settings, lambda setting: attributes.get(setting, block).where)


def _read(block: Block, readers: Readers, values: Evaluator) -> dict[str, Any]:
    for inner in block.blocks():
        raise ConfigError(inner.where, f"a `{block.type}` block holds no blocks", "Write NAME = VALUE")
    settings = {}
    for name, attribute in block.attributes().items():
        if name not in readers:
            raise ConfigError(
                attribute.where, f"`{block.type}` has no setting `{name}`", suggest(name, readers)
            )
        try:
            settings[name] = readers[name](values.value(attribute))
        except ValueError as expected:
            written = attribute.as_written(attribute.expression)[:60]
            raise ConfigError(attribute.where, f"`{name}` cannot be {written}", f"Write {expected}") from None
    return settings


def suggest(wrong: str, choices: Collection[str]) -> str:
    listing = ", ".join(sorted(choices)) or "none"
    close = difflib.get_close_matches(wrong, choices, n=1)
    return (f"Did you mean `{close[0]}`? " if close else "") + f"There are: {listing}"

"""Our own blocks. Unlike Squadron's, they allow nothing unknown."""

import contextlib
import difflib
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, get_args

from policy.config.syntax import Block
from policy.config.values import Evaluator, Value
from policy.errors import ConfigError
from policy.names import SKILLS_FOLDER, is_within
from policy.patterns import compiled
from policy.sandbox import SandboxSettings, Tmpdir
from policy.slots import DirectorySource, GitSource, PostgresSource, Source
from policy.units import parse_duration, parse_size


def _size(value: Value) -> int:
    return parse_size(str(value))


def _duration(value: Value) -> float:
    return parse_duration(str(value))


def _flag(value: Value) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false, without quotes")
    return value


def _text(value: Value) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("text in quotes")
    return value


def _patterns(value: Value) -> tuple[str, ...]:
    try:
        if isinstance(value, list):
            return compiled(tuple(_text(line) for line in value)).lines
    except ValueError:
        pass
    raise ValueError('a list of gitignore patterns, such as ["/*.md", "notes/**"]')


_Readers = Mapping[str, Callable[[Value], Any]]
_ANY_SLOT: _Readers = {"protected": _patterns, "read_only": _flag}
_SCRATCHPAD: _Readers = {**_ANY_SLOT, "scratch_quota": _size}
_MEMORY: _Readers = {
    **_ANY_SLOT,
    "warn_at": _size,
    "warn": _patterns,
    "inject": _patterns,
    "history_keep": _duration,
    "history_max_file": _size,
}
_DEFAULTS: _Readers = {**_MEMORY, **_SCRATCHPAD, "sweep_every": _duration}


def read_policy(block: Block, values: Evaluator) -> dict[str, Any]:
    """The fields of `Rules` that the block sets."""
    if not block.labels:
        return _read(block, _DEFAULTS, values)
    readers = _SCRATCHPAD if block.labels[0].startswith("scratchpads/") else _MEMORY
    for name, attribute in block.attributes().items():
        if name in _DEFAULTS and name not in readers:
            raise ConfigError(
                attribute.where,
                f"`{name}` does not apply to {block.labels[0]}",
                "Move it to the `policy` block without a label",
            )
    return _read(block, readers, values)


def _paths(file: str, value: Value) -> tuple[str, ...]:
    """A relative path starts at the declaring `file`."""
    with contextlib.suppress(ValueError):
        if isinstance(value, list):
            return tuple(
                path if path.startswith("~") else posixpath.join(posixpath.dirname(file), path)
                for path in map(_text, value)
            )
    raise ValueError('a list of paths, such as ["~/src/app"]')


def _tmpdir(value: Value) -> Value:
    if value not in get_args(Tmpdir):
        raise ValueError(" or ".join(f'"{choice}"' for choice in get_args(Tmpdir)))
    return value


def read_sandbox(block: Block, values: Evaluator) -> SandboxSettings:
    lists = dict.fromkeys(("write", "hide", "devices"), partial(_paths, block.file))
    readers: _Readers = {**lists, "network": _flag, "direct_scratch": _flag, "tmpdir": _tmpdir}
    return SandboxSettings(**_read(block, readers, values))


def read_project(block: Block, values: Evaluator) -> list[str]:
    """Its folders."""
    settings = _read(block, {"folders": partial(_paths, block.file)}, values)
    if "folders" not in settings:
        raise ConfigError(block.where, "`folders` is missing", 'Add folders = ["PATH"]')
    return list(settings["folders"])


def _folder_in_repo(value: Value) -> str:
    folder = posixpath.normpath(_text(value))
    if {"", ".", "..", ".git"} & set(folder.split("/")):
        raise ValueError('a folder inside the repository, such as "docs/memory"')
    return folder


def _branch_prefix(value: Value) -> str:
    prefix = value if isinstance(value, str) else ""
    if not re.fullmatch(r"\w[\w/.-]*", prefix) or re.search(r"\.\.|/[/.]|\.lock/", prefix):
        raise ValueError('the start of a branch name, such as "factory/learning-"')
    return prefix


def _directory(block: Block, values: Evaluator) -> DirectorySource | None:
    path = _read(block, {"type": _text, "path": _text}, values).get("path")
    return DirectorySource(path, block.attributes()["path"].where) if path else None


def _git(block: Block, values: Evaluator) -> GitSource:
    folders = {"dir": _folder_in_repo, "skills": _folder_in_repo}
    settings = _read(
        block, {"type": _text, "repo": _text, "branch_prefix": _branch_prefix, **folders}, values
    )
    if "repo" not in settings:
        raise ConfigError(block.where, "`repo` is missing", 'Add repo = "PATH", the top of a git work tree')
    del settings["type"]
    source = GitSource(declared_at=block.attributes()["repo"].where, **settings)
    overlaps = is_within(source.dir, source.skills) or is_within(source.skills, source.dir)
    if overlaps and source.skills != f"{source.dir}/{SKILLS_FOLDER}":
        remedy = f'Keep them apart, or write skills = "{source.dir}/{SKILLS_FOLDER}"'
        raise ConfigError(block.where, "`dir` and `skills` overlap", remedy)
    return source


def _postgres(block: Block, values: Evaluator) -> PostgresSource:
    texts = dict.fromkeys(("type", "url", "url_env", "key_file"), _text)
    settings = _read(block, {**texts, "cache_size": _size}, values)
    if "key_file" not in settings:
        raise ConfigError(
            block.where, "`key_file` is missing", 'Run `slotfs keygen FILE`, and add key_file = "FILE"'
        )
    if "url" in settings and "url_env" in settings:
        raise ConfigError(block.where, "both `url` and `url_env` are set", "Keep one of them")
    del settings["type"]
    return PostgresSource(declared_at=block.attributes()["key_file"].where, **settings)


_BACKENDS: Mapping[str, Callable[[Block, Evaluator], Source | None]] = {
    "directory": _directory,
    "git": _git,
    "postgres": _postgres,
}


def read_backend(block: Block, values: Evaluator) -> Source | None:
    kind = block.attributes().get("type")
    name = str(values.value(kind)) if kind else None
    if name not in _BACKENDS or name is None:
        raise ConfigError(
            (kind or block).where,
            f"there is no backend type `{name}`" if kind else "`type` is missing",
            "Write type = " + " or ".join(f'"{known}"' for known in _BACKENDS),
        )
    return _BACKENDS[name](block, values)


def _read(block: Block, readers: _Readers, values: Evaluator) -> dict[str, Any]:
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

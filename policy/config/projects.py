"""Naming a project's mission, and the config that declares it."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable

from policy.config.model import Config
from policy.config.syntax import Block, parse
from policy.errors import UsageError
from policy.names import NO_MISSION, name_fault
from policy.text import clip


def mission_name(folder: str, is_taken: Callable[[str], bool]) -> str:
    """The folder's own name if that is free, else with a digest of its path."""
    name = clip("-".join(re.findall(r"\w+", posixpath.basename(folder))), 60) or "project"
    digest = hashlib.sha256(folder.encode()).hexdigest()
    choices = (name, *(f"{name}-{digest[:length]}" for length in range(6, len(digest))))
    return next(choice for choice in choices if not is_taken(choice))


def refuse_unfit_project(folder: str, name: str | None) -> None:
    if not folder.startswith("/"):
        raise UsageError(f"A project's folder cannot be `{folder[:60]}`. Give an absolute path.")
    if re.search("[\ud800-\udfff]", folder):
        raise UsageError(f"The path {folder} is not UTF-8, so no config can name it. Rename the folder.")
    if name is not None and (fault := name_fault(name)):
        raise UsageError(f"The name `{name[:60]}` {fault}. Choose one of letters, digits, `-` and `_`.")


def declaration(config: Config, folder: str, name: str) -> str:
    """The blocks that a new project of this name needs, beside its `project` block."""
    shared = [address.slot_name for address in config.mission(NO_MISSION).memories]
    return "" if name in config.missions else mission_block(name, folder, shared)


def mission_block(name: str, folder: str, shared: Iterable[str]) -> str:
    memories = ", ".join(
        f"memories.{memory}" if re.fullmatch("[a-zA-Z_][a-zA-Z0-9_-]*", memory) else hcl_string(memory)
        for memory in shared
    )
    return f"""\
mission {hcl_string(name)} {{
  memories   = [{memories}]
  scratchpad = true

  memory {{
    description = {hcl_string(f"What has been learned in the project {posixpath.basename(folder) or folder}")}
  }}
}}

"""


def project_block(name: str, folder: str | None, *, subfolders: bool = True) -> str:
    """Without a `folder`, it is what stays of a project that has left its place."""
    note = (
        "In these folders, their subfolders and their linked work trees, --mission defaults to this mission."
        if subfolders
        else "In this folder, --mission defaults to this mission. `slotfs init` there adds its subfolders."
    )
    settings = f"  folders = [{hcl_string(folder) if folder else ''}]\n"
    settings += "" if subfolders else "  subfolders = false\n"
    return f"# {note}\nproject {hcl_string(name)} {{\n{settings}}}\n"


def written_block(text: str, name: str, folder: str | None) -> str | None:
    """The `project` block in a config's text, if it is as slotfs wrote it. Only then may slotfs change it."""
    blocks = (project_block(name, folder, subfolders=subfolders) for subfolders in (True, False))
    return next((block for block in blocks if block in text), None)


def without_folders(text: str) -> str:
    """A config's text, in which the `project` blocks that slotfs wrote name no folder."""
    return re.sub(r'(?m)^(# In th(?:ese|is) folder.*\nproject .*\n  folders = \[)".*"\]$', r"\1]", text)


def blocks_of(mission: str, file: str, text: str) -> tuple[list[Block], list[Block]]:
    """Those of a file that declare the mission or have its settings, and the others."""
    name, areas = re.escape(mission), "(missions|scratchpads|conversations)"
    own = re.compile(rf"(mission|project|sandbox) {name}|(policy|backend) {areas}/{name}(/.*)?")
    blocks = parse(file, text).blocks()
    found = [block for block in blocks if own.fullmatch(" ".join([block.type, *block.labels]))]
    return found, [block for block in blocks if block not in found]


def with_new_name(old: str, new: str, file: str, text: str) -> str:
    lines = text.split("\n")
    for block in blocks_of(old, file, text)[0]:
        at, parts = int(block.where.rpartition(":")[2]) - 1, block.labels[0].split("/")
        parts[len(parts) > 1] = new
        label = hcl_string("/".join(parts)).replace("\\", "\\\\")
        lines[at] = re.sub(rf'({block.type}\s+)("(\\.|[^"])*"|[\w-]+)', rf"\g<1>{label}", lines[at], count=1)
    return "\n".join(lines)


def hcl_string(text: str) -> str:
    """As an HCL literal, in which nothing starts a template."""
    special = r'["\\\x00-\x1f\x7f-\x9f]|[$%](?=[$%]*\{)'
    return '"' + re.sub(special, lambda match: f"\\u{ord(match[0]):04x}", text) + '"'

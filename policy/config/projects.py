"""Naming a project's mission, and the config that declares it."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from policy.addresses import SHARED
from policy.config.model import Config
from policy.config.syntax import Block, parse
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, name_fault
from policy.text import clip


class Identity(NamedTuple):
    """What tells one project's repository from another's."""

    first_commit: str | None
    """None for a shallow clone."""
    remote: str | None

    def is_same_project(self, other: "Identity", folder: str, *, is_gone: bool) -> bool:
        """`other` is that of the project in `folder`. Without a remote, a copy is a project of its own."""
        has_same_start = self.first_commit == other.first_commit or not (
            self.first_commit and other.first_commit
        )
        if self.remote is None:
            return is_gone and self == other and self.first_commit is not None
        return has_same_start and self.remote in (other.remote, remote_key(folder, "/"))


def remote_key(url: str, top: str) -> str:
    """Alike for a repository's ssh and https addresses, and without a password. A path starts at `top`."""
    address = re.fullmatch(r"\w[\w+]*://(?:[^/]*@)?([^/]+?)(?::\d+)?/(.*)", url) or re.fullmatch(
        r"(?:[^/]*@)?([^/:]+):(?!//)/?(.*)", url
    )
    place = (
        "/".join(address.groups()).lower() if address else posixpath.join(top, url.removeprefix("file://"))
    )
    return posixpath.normpath(place).removesuffix(".git").rstrip("/")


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
    """The text of the config file that gives `folder` the mission `name`."""
    for other, project in config.projects.items():
        if project.mission == name:
            raise SlotfsError(
                f"`{name}` is the mission of the project in {other}. Choose another name. If this is that"
                f" project, or is to share its memory, add the folder at {project.declared_at}."
            )
    if name in config.missions:
        return project_block(name, folder)
    default = config.missions[DEFAULT_MISSION].memories if DEFAULT_MISSION in config.missions else ()
    shared = [address.slot_name for address in default if address.area == SHARED]
    return mission_block(name, folder, shared) + project_block(name, folder)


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


def project_block(name: str, folder: str) -> str:
    return f"""\
# In these folders, their subfolders and their linked work trees, --mission defaults to this mission.
project {hcl_string(name)} {{
  folders = [{hcl_string(folder)}]
}}
"""


def with_moved_folder(text: str, old: str, new: str) -> str:
    """A config's text. It stays as it is unless it names `old` as `project_block` does."""
    return text.replace(f"folders = [{hcl_string(old)}]", f"folders = [{hcl_string(new)}]")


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

"""Names that slotfs gives a meaning to, and which names a slot or a run may have."""

import re
import unicodedata
from collections.abc import Iterable

STATE_FOLDER = ".slotfs"
LINKS_FOLDER = f"{STATE_FOLDER}/slots"
"""Where the slots of each run without a sandbox are linked. Always the same, so saved paths last."""
SOCKET_NAME = "daemon.sock"
CONTROL_FOLDER = ".slot"
WARNINGS_FILE = "_WARNINGS.md"
RECORD_FILE = ".squadron-run.json"
CONTEXT_FILE = "CONTEXT.md"
MEMORY_FILE = "memory.md"
CORE_FILE = "core.md"
LESSONS_FILE = "lessons.md"
SKILLS_FOLDER = "skills"
AUTO_MEMORY_FOLDER = "auto-memory"
"""In a mission's memory: a folder for each program that keeps notes by itself."""
AGENT_SETTINGS_FOLDERS = (".claude", ".factory")
PROPOSE_PATH = f"{CONTROL_FOLDER}/propose"
RPC_FILE = "rpc"
"""In `.slot/`, unlisted: where slotfs's own commands make requests from inside a sandbox."""
STAGING_PREFIX = ".slotfs-staging-"

MISSION_SLOT = "memory"
SCRATCH_SLOT = "scratchpad"
SCRATCH_DESCRIPTION = "One run's working files, deleted when the run expires"
CONVERSATIONS_SLOT = "conversations"
PERSONAL_SLOT = "me"
PERSONAL_DESCRIPTION = "What is true of the user in every project"
PACKET_PREFIX = "packet."
DEFAULT_MISSION = "default"
NO_MISSION = "(none yet)"
"""That of a folder in which nothing has been kept. It has only the memories that every project gets."""
AGENT_VARIABLE = "SLOTFS_AGENT"
"""Set where `slotfs agent` sees to the context."""
SANDBOX_SLOTS = "/slots"
SLOT_COMMANDS = ("recall", "remember", "forget", "propose", "promote", "core", "runs", "diff", "why")
"""The commands that touch nothing but the caller's slots, so that an agent needs no approval for them."""

# Below a file name's 255, to leave room for what is added to a name: `.md`, `.json`, a version's time.
_LONGEST_NAME = 200


def name_fault(name: str) -> str | None:
    """Why `name` cannot name a memory, a mission or a run, if it cannot."""
    if not name:
        return "is empty"
    if name.startswith("."):
        return "starts with a dot"
    for part in ("/", "\\", ".."):
        if part in name:
            return f"holds `{part}`"
    if re.search("[\x00-\x1f\x7f-\x9f]", name):
        return "holds a control character"
    if re.search("[\ud800-\udfff]", name):
        return "is not UTF-8"
    if len(name.encode()) > _LONGEST_NAME:
        return f"is longer than {_LONGEST_NAME} bytes"
    return None


def canonical(name: str) -> str:
    """Alike for names that differ only in Unicode's normal form, as a Mac's and a model's do."""
    return unicodedata.normalize("NFC", name)


def join(folder: str, name: str) -> str:
    """Paths in a slot have no leading slash, and its top folder is the empty string."""
    return f"{folder}/{name}" if folder else name


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or below it. Both are normalised, and both absolute or both in a slot."""
    return not folder or path == folder or path.startswith(folder.rstrip("/") + "/")


def outermost(paths: Iterable[str]) -> list[str]:
    """Without those that lie within another. A walk from each would take the square of a tree's depth."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: join(path, "")):
        if not (kept and is_within(path, kept[-1])):
            kept.append(path)
    return kept

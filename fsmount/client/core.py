"""A memory's `core.md`, and the difference between absent and unknown."""

from typing import NamedTuple

from fsmount.client.slots import control_json
from policy.names import CORE_REPORT_FILE


class Core(NamedTuple):
    content: bytes | None
    reason: str | None = None
    """Why it is not known whether there is one."""
    caution: str | None = None

    @property
    def state(self) -> str:
        return "present" if self.content is not None else "unknown" if self.reason else "absent"


def read_core(folder: str) -> Core:
    try:
        report = control_json(folder, CORE_REPORT_FILE)
    except OSError as error:
        return Core(None, f"The memory cannot be opened: {error.strerror}. See `slotfs status`.")
    content = report["content"]
    return Core(None if content is None else content.encode("latin-1"), report["reason"], report["caution"])

"""`remember` and `propose`, for the commands and the tools."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from fsmount.client.slots import explain, facts_of
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER, MEMORY_FILE
from policy.oversize import Oversize


class Remembered(NamedTuple):
    slot: str
    file_bytes: int
    warning: Oversize | None

    def to_json(self) -> dict[str, object]:
        warning = {"warning": str(self.warning)} if self.warning else {}
        return {"remembered": True, "slot": self.slot, "file_bytes": self.file_bytes, **warning}


def _hand_in(folder: str, name: str, text: bytes) -> bytes:
    """Write to a control file that takes a text. Returns what it reports once that is on the disk."""
    try:
        with open(f"{folder}/{CONTROL_FOLDER}/{name}", "r+b", buffering=0) as file:
            while text:
                text = text[file.write(text) :]
            os.fsync(file.fileno())
            return os.pread(file.fileno(), 4096, 0)
    except OSError as error:
        raise SlotfsError(explain(error, folder)) from None


def remember(folder: str, text: bytes) -> Remembered:
    _hand_in(folder, "remember", text)
    facts = facts_of(folder)
    warnings = (Oversize(*warning) for warning in facts["warnings"])
    return Remembered(
        facts["address"], facts["memory_bytes"], next((w for w in warnings if w.path == MEMORY_FILE), None)
    )


def propose(folder: str, fields: Mapping[str, str | None]) -> str:
    """Returns the receipt."""
    text = json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)
    return _hand_in(folder, "propose", text.encode(errors="replace")).decode()

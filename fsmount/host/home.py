"""Where the store is. It imports nothing, since every command asks."""

import os


def store_path() -> str:
    data = os.environ.get("XDG_DATA_HOME", "").strip() or "~/.local/share"
    return os.path.abspath(os.path.expanduser(os.environ.get("SLOTFS_HOME") or f"{data}/slotfs"))

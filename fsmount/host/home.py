"""Where the store is. It imports nothing, since every command asks."""

import os

USUAL_STORE = "~/.local/share/slotfs"


def store_path() -> str:
    data = os.environ.get("XDG_DATA_HOME", "").strip()
    return os.path.abspath(
        os.path.expanduser(os.environ.get("SLOTFS_HOME") or (f"{data}/slotfs" if data else USUAL_STORE))
    )

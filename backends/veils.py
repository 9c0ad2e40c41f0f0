"""How a slot's names and contents are written into our own state: as they are, or sealed."""

import os


class Veil:
    """This one hides nothing."""

    is_sealing = False

    def __init__(self, label: str) -> None:
        self.label = label
        """Marks the rows that this veil can open. It starts with the slot's address."""

    def hide_path(self, path: str) -> bytes:
        """Always the same for one path, and name by name, so that a folder's contents sort together."""
        return os.fsencode(path)

    def show_path(self, hidden: bytes) -> str:
        return os.fsdecode(hidden)

    def hide_digest(self, sha256: bytes) -> bytes:
        return sha256

    def hide(self, data: bytes) -> bytes:
        return data

    def show(self, hidden: bytes) -> bytes:
        return hidden


class Veils(dict[str, Veil]):
    """By address."""

    def __missing__(self, address: str) -> Veil:
        return self.setdefault(address, Veil(address))


def sealed_label(address: str, key_name: str) -> str:
    return f"{address}/{key_name}"


def address_in(label: str) -> str:
    return "/".join(label.split("/")[:2])

"""The handlers of the owner's requests, by subject. Importing a module registers its handlers."""

from fsmount.daemon.requests import (
    history,
    hooks,
    learning,
    mount,
    origins,
    projects,
    redaction,
    renaming,
    runs,
    sharing,
    slots,
    status,
    tidying,
)

__all__ = [
    "history",
    "hooks",
    "learning",
    "mount",
    "origins",
    "projects",
    "redaction",
    "renaming",
    "runs",
    "sharing",
    "slots",
    "status",
    "tidying",
]

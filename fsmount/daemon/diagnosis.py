"""What `slotfs check` looks at: all that would keep a daemon or a run from starting. It changes nothing."""

import os
from collections.abc import Callable

from backends.store import refuse_unknown_format, refuse_untrusted
from fsmount.daemon.config_files import ConfigFiles
from fsmount.host import checks
from fsmount.host.checks import Finding
from fsmount.host.places import Places, refuse_overlap
from policy.errors import SlotfsError


def check_setup(places: Places) -> list[Finding]:
    def store() -> None:
        if os.path.exists(places.home):
            refuse_untrusted(places.home)
            refuse_unknown_format(places.home)

    files = ConfigFiles(places)
    subject = f"config {files.root}"
    missing = Finding(subject, "There is none yet. `slotfs mount` writes a starter", needed=False)
    return [
        _tried(subject, files.load) if files.find() else missing,
        _tried(f"store {places.home}", store),
        _tried(f"mount point {places.mountpoint_or_default}", lambda: refuse_overlap(places)),
    ]


def check_host() -> list[Finding]:
    return [checks.fuse_device(), checks.fusermount(), checks.other_users(), checks.bubblewrap()]


def _tried(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except SlotfsError as error:
        return Finding(subject, str(error))
    return Finding(subject)

"""What `slotfs check` looks at: all that would keep a daemon or a run from starting. It changes nothing."""

import os
from collections.abc import Callable

from backends.store import refuse_unfit, refuse_unknown_format
from fsmount.daemon.config_files import ConfigFiles
from fsmount.host import checks
from fsmount.host.checks import Finding
from fsmount.host.places import Places, refuse_overlap
from policy.config.model import Config
from policy.errors import SlotfsError
from policy.remote import Trouble
from policy.slots import PostgresSource


def check_setup(places: Places) -> list[Finding]:
    def store() -> None:
        if os.path.exists(places.home):
            refuse_unfit(places.home)
            refuse_unknown_format(places.home)

    files = ConfigFiles(places)
    subject = f"config {files.root}"
    missing = Finding(subject, "There is none yet. `slotfs mount` writes a starter", needed=False)
    return [
        _tried(subject, lambda: _check_remotes(files.load().config)) if files.find() else missing,
        _tried(f"store {places.home}", store),
        _tried(f"mount point {places.mountpoint_or_default}", lambda: refuse_overlap(places)),
    ]


def _check_remotes(config: Config) -> None:
    """All but the server, which may be down without anything being wrong here."""
    for spec in config.memories.values():
        if isinstance(spec.source, PostgresSource):
            from backends.remote.keys import read_key
            from backends.remote.replica import url_of

            try:
                read_key(spec.source.key_file)
                url_of(spec.source)
            except Trouble as trouble:
                raise SlotfsError(f"{spec.source.declared_at}: {trouble.for_owner()}") from None


def check_host() -> list[Finding]:
    return [checks.fuse_device(), checks.fusermount(), checks.other_users(), checks.bubblewrap()]


def _tried(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except SlotfsError as error:
        return Finding(subject, str(error))
    return Finding(subject)

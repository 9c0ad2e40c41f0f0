"""What `slotfs check` looks at: all that would keep a daemon or a run from starting. It changes nothing."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from backends.postgres.source import PostgresSource
from backends.store import known_format, refuse_unfit
from fsmount.context.skill_check import skill_faults
from fsmount.daemon.config_files import ConfigFiles
from fsmount.host import checks
from fsmount.host.checks import Finding
from fsmount.host.places import Places, refuse_overlap
from fsmount.sharing.git.hint import could_join
from policy import remote
from policy.addresses import Address
from policy.errors import SlotfsError


def check_setup(places: Places) -> list[Finding]:
    def store() -> None:
        if os.path.exists(places.home):
            refuse_unfit(places.home)
            known_format(places.home)

    files = ConfigFiles(places)
    subject = f"config {files.root}"
    missing = Finding(subject, "There is none yet. `slotfs mount` writes a starter", needed=False)
    details: list[Finding] = []

    def config() -> None:
        loaded = files.load().config
        remotes = {a: s.source for a, s in loaded.memories.items() if isinstance(s.source, PostgresSource)}
        with ThreadPoolExecutor() as pool:  # At once, so that waits for servers do not add up.
            details.extend(pool.map(lambda address: _connected(address, remotes), remotes))
        for fault in skill_faults(loaded, places.home):
            details.append(Finding(f"skill {fault.slot}/{fault.path}", f"It {fault.text}", needed=False))

    return [
        _tried(subject, config) if files.find() else missing,
        *details,
        *could_join(places.home),
        _tried(f"store {places.home}", store),
        _tried(f"mount point {places.mountpoint_or_default}", lambda: refuse_overlap(places)),
        *checks.confinement(places.mountpoint_or_default),
    ]


def _connected(address: Address, remotes: Mapping[Address, PostgresSource]) -> Finding:
    from backends.postgres import moving  # It needs the extra `remote`.
    from backends.postgres.keys import slot_id

    subject, source = f"database of {address}", remotes[address]
    try:
        try:
            may_write = moving.test(source.connection_url(), source.keys(address))
            return Finding(
                subject, None if may_write else "This machine's role may only read", needed=may_write
            )
        except remote.MemoryAbsent:
            if not source.create:
                raise
        # Beside memories that the config does not name, one that is missing is likely a slip.
        others = moving.slots_in(source.connection_url()) - set(map(slot_id, remotes))
    except remote.RemoteError as error:
        return Finding(subject, f"{error.for_owner()} See {source.declared_at}.")
    beside = ", though it has others. Compare the address with the team's" if others else " yet"
    problem = f"The database has no memory of this address{beside}. Mounting makes a new, empty one."
    return Finding(subject, problem, needed=bool(others))


def check_host() -> list[Finding]:
    if checks.lacks_fuse():
        return [*checks.for_mounting(), checks.sqlite()]
    sandbox = checks.bubblewrap()
    findings = [
        *checks.for_mounting(),
        checks.crash_survival(),
        checks.sqlite(),
        checks.other_users(),
        sandbox,
    ]
    return findings if sandbox.problem else [*findings, checks.nesting()]


def _tried(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except SlotfsError as error:
        return Finding(subject, str(error))
    return Finding(subject)

"""What `slotfs check` looks at: all that would keep a daemon or a run from starting. It changes nothing."""

import os
from collections.abc import Callable

from backends.store import refuse_unfit, refuse_unknown_format
from fsmount.daemon.config_files import ConfigFiles
from fsmount.daemon.skill_check import skill_faults
from fsmount.host import checks
from fsmount.host.checks import Finding
from fsmount.host.places import Places, refuse_overlap
from policy.errors import SlotfsError


def check_setup(places: Places) -> list[Finding]:
    def store() -> None:
        if os.path.exists(places.home):
            refuse_unfit(places.home)
            refuse_unknown_format(places.home)

    files = ConfigFiles(places)
    subject = f"config {files.root}"
    missing = Finding(subject, "There is none yet. `slotfs mount` writes a starter", needed=False)
    skills: list[Finding] = []

    def config() -> None:
        loaded = files.load().config
        for spec in loaded.memories.values():
            spec.source.check()
        for fault in skill_faults(loaded, places.home):
            skills.append(Finding(f"skill {fault.slot}/{fault.path}", f"It {fault.text}", needed=False))

    return [
        _tried(subject, config) if files.find() else missing,
        *skills,
        _tried(f"store {places.home}", store),
        _tried(f"mount point {places.mountpoint_or_default}", lambda: refuse_overlap(places)),
        *checks.confinement(places.mountpoint_or_default),
    ]


def check_host() -> list[Finding]:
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

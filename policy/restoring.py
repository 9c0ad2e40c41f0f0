"""Which versions `restore` means when it is given a folder."""

from collections.abc import Sequence

from policy.versions import SAVE_SECONDS, Action, Version, is_transient


def last_removed(versions: Sequence[Version]) -> list[Version]:
    """What the latest removal took, be it one `rm` or a whole `rm -rf`. `versions` are oldest first."""
    changes = [v for v in _real(versions) if v.action is not Action.FOUND]
    removals: list[Version] = []
    for version in reversed(changes):
        if removals and (
            version.kind is not None
            or version.author != removals[-1].author
            or removals[-1].time - version.time > SAVE_SECONDS
        ):
            break
        if version.kind is None:
            removals.append(version)
    ends = {removal.path: removal.id for removal in removals}
    last = {v.path: v for v in _real(versions) if v.kind is not None and v.id < ends.get(v.path, 0)}
    return list(last.values())


def as_of(versions: Sequence[Version], number: int) -> list[Version]:
    """What was there just after version `number`."""
    states: dict[str, Version] = {}
    for version in _real(versions):
        # History first meets a file from the store when it is about to change, but it was there before.
        if version.id <= number or (version.action is Action.FOUND and version.path not in states):
            states[version.path] = version
        states.setdefault(version.path, version._replace(kind=None))
    return [version for version in states.values() if version.kind is not None]


def _real(versions: Sequence[Version]) -> list[Version]:
    return [v for v in versions if v.action is not Action.STRAY and not is_transient(v.path)]

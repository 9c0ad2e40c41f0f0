"""Where AppArmor lets fusermount3 mount. Ubuntu confines it to certain folders since 25.04.

Only root may read the loaded rules, so these come from the profile's files, and are a good guess at most.
"""

import contextlib
import re
from pathlib import Path

ENABLED = Path("/sys/module/apparmor/parameters/enabled")
PROFILES = Path("/etc/apparmor.d")
_NAMES = ("fusermount3", "usr.bin.fusermount3")
_MOUNT_RULE = re.compile(r'^\s*(?:(?:audit|allow)\s+)*mount\b[^#\n]*?->\s*(".*?"|\S+?)\s*,(?!\S)', re.M)
_NOT_ENFORCED = re.compile(r"^[^#\n]*flags\s*=\s*\([^)]*\b(?:complain|unconfined)\b", re.M)
_GLOB_PART = re.compile(r"@\{\w+\}|\*\*|\\?(.)")
# The variables have their usual values. A home folder elsewhere is no @{HOME} to AppArmor.
_MEANINGS = {
    "@{HOME}": "(?:/home/[^/]+|/root)",
    "@{run}": "(?:/var)?/run",
    "@{uid}": "[0-9]+",
    "**": ".*",
    "*": "[^/]*",
    "?": "[^/]",
    "{": "(?:",
    ",": "|",
    "}": ")",
}


def confinement(mountpoint: str, *, was_denied: bool = False) -> str | None:
    """The problem and its remedy, if the profile seems to forbid a mount at the real path `mountpoint`."""
    name = _enforced_profile()
    if name is None:
        return None
    profile, additions = PROFILES / name, PROFILES / "local" / name
    allowed = list(dict.fromkeys(_MOUNT_RULE.findall(f"{_read(profile)}\n{_read(additions)}")))
    if any(_matches(pattern.strip('"'), f"{mountpoint}/") for pattern in allowed):
        if not was_denied:
            return None
        return (
            f"AppArmor confines fusermount3, though {profile} seems to allow this folder."
            " Look for its refusal: sudo journalctl -k -g fusermount3"
        )
    place = re.sub(r'[\\"*?\[\]{},^]', r"\\\g<0>", f"{mountpoint}/")
    return (
        f"AppArmor lets fusermount3 mount only in certain folders ({', '.join(allowed) or f'see {profile}'}),"
        f" and {mountpoint} seems to be in none. Name a mount point in one of them, or add"
        f' `mount fstype=fuse.slotfs -> "{place}", umount "{place}",` to {additions}'
        f" and run: sudo apparmor_parser -r {profile}"
    )


def _enforced_profile() -> str | None:
    for name in _NAMES if _read(ENABLED).startswith("Y") else ():
        text = _read(PROFILES / name)
        if text and not _NOT_ENFORCED.search(text) and not _read(PROFILES / "disable" / name):
            return name
    return None


def _matches(pattern: str, path: str) -> bool:
    expression = _GLOB_PART.sub(lambda part: _MEANINGS.get(part[0]) or re.escape(part[1] or part[0]), pattern)
    with contextlib.suppress(re.error):
        return re.fullmatch(expression, path) is not None
    return False


def _read(path: Path) -> str:
    """Empty if it cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""

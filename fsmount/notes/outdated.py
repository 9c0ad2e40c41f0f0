"""Lines that name a file or folder which the project's repository no longer has."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from fsmount.notes.bullets import date_of
from policy.names import join

_PATH = re.compile(r"(?<![\w./~$@+-])(?<!:(?=/))(?:\./)?([\w.@+-]+(?:/[\w.@+-]+)*/?)")
# Also with brackets, as web frameworks have them, and amid a script that has no spaces.
_ASCII_PATH = re.compile(r"(?<![\w./~$@+:-])[\w.@+-]+(?:/[\w.@+\[\]()-]+)+(?<=\w)", re.ASCII)
# Tools prescribe these names, so a line that has one may as well mean any other project's.
_EVERY_PROJECTS = re.compile(
    r"setup\.(py|cfg)|MANIFEST\.in|(pyproject|Cargo)\.toml|(tox|pytest)\.ini|requirements\.txt"
    r"|(package|tsconfig|composer)\.json|go\.mod|pom\.xml|build\.gradle|CMakeLists\.txt"
)


class Gone(NamedTuple):
    date: str
    new_path: str | None


def gone_paths(
    commits: Iterable[tuple[str, Mapping[str, str | None]]], present: Collection[str]
) -> dict[str, Gone]:
    """Each commit, newest first, has its date and the new name of each file that it took away, or None."""
    kept = {*present, *(folder for path in present for folder in accumulate(path.split("/"), join))}
    kept |= {path.rpartition("/")[2] for path in present}  # A bare name may mean a file in any folder.
    gone: dict[str, Gone] = {}
    for date, removals in commits:
        fates: dict[str, Counter[str | None]] = defaultdict(Counter)
        for old, new in removals.items():
            new = gone[new].new_path if new in gone else new
            for path in accumulate(old.split("/"), join):
                rest = old[len(path) :]
                fates[path][new.removesuffix(rest) if new and new.endswith(rest) else None] += 1
        for path in fates.keys() - kept - gone.keys():
            gone[path] = Gone(date, fates[path].most_common(1)[0][0])
    return gone


def outdated_in(lines: Iterable[str], gone: Mapping[str, Gone]) -> Iterator[tuple[int, str]]:
    """Each line, from 1, with what has happened. One that is newer than that, or tells of it, is none."""
    for number, line in enumerate(lines if gone else (), 1):
        named = _paths_in(line)
        for path in filter(gone.__contains__, named):
            date, new = gone[path]
            if date_of(line) <= date and new not in named and not _EVERY_PROJECTS.fullmatch(path):
                # Whoever commits chooses the new name, and it goes into a prompt.
                fate = (
                    f"renamed to {new[:200]}"
                    if new and _PATH.fullmatch(new)
                    else "moved"
                    if new
                    else "removed"
                )
                yield number, f"{path} was {fate} on {date}"


def _paths_in(line: str) -> Sequence[str]:
    """Without a dot or a slash it is just a word."""
    words = (word.rstrip(".") for word in (*_PATH.findall(line), *_ASCII_PATH.findall(line)))
    return list(dict.fromkeys(word.rstrip("/") for word in words if "." in word or "/" in word))

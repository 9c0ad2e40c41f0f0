"""Gitignore patterns, matched against paths in a slot."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from pathspec import GitIgnoreSpec

from policy.names import AGENT_SETTINGS_FOLDERS, LESSONS_FILE, SKILLS_FOLDER

_ALWAYS_PROTECTED = (
    f"/{LESSONS_FILE}",
    f"/{SKILLS_FOLDER}/",
    *(f"{name}/" for name in AGENT_SETTINGS_FOLDERS),
)


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        """Raises ValueError for a malformed pattern."""
        self.lines = tuple(lines)
        # The optional native engines reject the surrogates that stand for bytes that are not UTF-8.
        self._spec = GitIgnoreSpec.from_lines(self.lines, backend="simple")
        self._positive = [line.rstrip("/") for line in self.lines if line and line[0] not in "!#"]

    def matches(self, path: str) -> bool:
        # `.` in the compiled patterns stops at a newline, which a file name may hold.
        return self._spec.match_file(path.replace("\n", "\r"))

    def may_match_below(self, folder: str) -> bool:
        """False only if nothing below `folder` can match, so that a walk may skip it."""
        return self._at_any_depth or self.matches(folder + "/") or self.spells_folder(folder)

    def spells_folder(self, path: str) -> bool:
        """Whether a pattern names `path` as a folder on its way, as `docs/a.md` does `docs`."""
        depth = path.count("/") + 1
        return any((exact is None or exact == depth) and way.matches(path) for exact, way in self._ways)

    @cached_property
    def _at_any_depth(self) -> bool:
        return any("/" not in line or "**" in line.removesuffix("/**") for line in self._positive)

    @cached_property
    def _ways(self) -> list[tuple[int | None, "Patterns"]]:
        """A pattern for each folder on a pattern's way, with its depth, or None if `**` leaves that open."""
        ways = []
        for line in self._positive:
            parts = line.lstrip("/").split("/")
            for depth in range(1, len(parts)):
                if parts[depth - 1] != "**":
                    exact = None if "**" in parts[:depth] else depth
                    ways.append((exact, Patterns(["/" + "/".join(parts[:depth])])))
        return ways


class Protection:
    """Says which paths of a slot are protected: the configured ones, and a memory's built-in ones."""

    def __init__(self, configured: tuple[str, ...], *, memory: bool) -> None:
        # Two sets, so that a configured `!lessons.md` cannot lift a built-in.
        groups = (configured, _ALWAYS_PROTECTED if memory else ())
        self._sets = [compiled(lines) for lines in groups if lines]
        self.covers = lru_cache(maxsize=1024)(self._covers)

    def _covers(self, path: str, is_folder: bool) -> bool:
        """A file or link also counts where a folder would be protected or lead to a protected path.

        Otherwise a link named `skills` would put an agent's files at protected paths.
        """
        return bool(path) and any(
            patterns.matches(path + "/")
            or (not is_folder and (patterns.matches(path) or patterns.spells_folder(path)))
            for patterns in self._sets
        )


@lru_cache(maxsize=256)
def compiled(lines: tuple[str, ...]) -> Patterns:
    return Patterns(lines)

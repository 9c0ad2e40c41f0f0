"""The agent programs: where each keeps its transcripts, and which reader knows them."""

import contextlib
import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fsmount.programs import claude_records, codex_records, copilot_records, gemini_records, opencode_records
from fsmount.programs.entries import Reader
from fsmount.programs.opencode_sessions import StoredSession, sessions_in
from fsmount.programs.transcripts import Transcript, decoded, open_regular
from policy.units import MIB


class Search(contextlib.ExitStack):
    """One look for transcripts. They can be read until it is closed."""

    def __init__(
        self, environment: Mapping[str, str], folders: Sequence[str] = (), *, with_subagents: bool = False
    ) -> None:
        """`folders` are those of known projects: older Gemini CLIs kept only a digest of theirs."""
        super().__init__()
        self._environment, self.folders, self.with_subagents = environment, folders, with_subagents
        self.problems: dict[str, str] = {}
        """By path."""

    def place(self, variable: str, default: str, below: str = "") -> str:
        """A program's own folder. Links inside it stay in a path, which so lies where a run could write."""
        top = self._environment.get(variable) or f"{self._environment.get('HOME', '')}/{default}"
        return os.path.realpath(f"{top}/{below}")

    def transcripts(self, program: str | None = None) -> list[Transcript]:
        return [found for name in PROGRAMS if program in (None, name) for found in PROGRAMS[name].find(self)]

    def files(self, folder: str, depth: int, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files at most `depth` folders down, by no symlink, whose names match."""
        matches = re.compile(pattern).fullmatch
        with self.noting(folder), os.scandir(folder) as entries:
            for entry in entries:
                if matches(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.path, entry.stat(follow_symlinks=False)
                elif depth and entry.is_dir(follow_symlinks=False):
                    yield from self.files(entry.path, depth - 1, pattern)

    @contextlib.contextmanager
    def noting(self, path: str) -> Iterator[None]:
        """What cannot be read costs only itself."""
        try:
            yield
        except FileNotFoundError:
            pass
        except (OSError, sqlite3.Error, LookupError, TypeError, ValueError) as error:
            self.problems[path] = f"it cannot be read. {getattr(error, 'strerror', None) or error}."


def _claude(search: Search) -> Iterator[Transcript]:
    # Its larger tool results have files of their own.
    depth, pattern = (5, r".*\.(jsonl|txt)") if search.with_subagents else (1, r"(?!agent-).*\.jsonl")
    files = search.files(search.place("CLAUDE_CONFIG_DIR", ".claude") + "/projects", depth, pattern)
    return (Transcript("claude", *file) for file in files)


def _codex(search: Search) -> Iterator[Transcript]:
    for folder in ("sessions", "archived_sessions"):
        files = search.files(f"{search.place('CODEX_HOME', '.codex')}/{folder}", 3, r".*\.jsonl(\.zst)?")
        yield from (Transcript("codex", *file) for file in files)


def _copilot(search: Search) -> Iterator[Transcript]:
    homes = [search.place("COPILOT_HOME", ".copilot")]
    homes += [search.place(f"XDG_{kind}_HOME", "", ".copilot") for kind in ("CONFIG", "STATE")]
    for home in dict.fromkeys(homes):
        files = search.files(f"{home}/session-state", 1, r"(events|[0-9a-f-]{36})\.jsonl")
        yield from (Transcript("copilot", *file) for file in files)


def _gemini(search: Search) -> Iterator[Transcript]:
    home, listed = search.place("GEMINI_CLI_HOME", "", ".gemini"), {}
    with contextlib.suppress(OSError, TypeError, LookupError, AttributeError):
        listed = {name: path for path, name in decoded(_small(f"{home}/projects.json"))["projects"].items()}
    known = [*search.folders, *listed.values()]
    listed |= {hashlib.sha256(path.encode(errors="replace")).hexdigest(): path for path in known}
    with search.noting(f"{home}/tmp"):
        for name in os.listdir(f"{home}/tmp"):
            chats, folder = f"{home}/tmp/{name}/chats", listed.get(name, "")
            if os.path.isdir(chats):
                with contextlib.suppress(OSError):
                    folder = folder or os.fsdecode(_small(f"{home}/tmp/{name}/.project_root")).strip()
                files = search.files(chats, int(search.with_subagents), r".*\.jsonl?")
                yield from (Transcript("gemini", *file, folder) for file in files)


def _opencode(search: Search) -> Iterator[Transcript]:
    home = search.place("XDG_DATA_HOME", ".local/share", "opencode")
    for path, _ in search.files(home, 0, r"opencode.*\.db"):
        with search.noting(path):
            yield from sessions_in(path, search)
    for path, _ in search.files(f"{home}/storage/session", 1, r"ses.*\.json"):
        with search.noting(path):
            yield StoredSession(f"{home}/storage", path)


def _small(path: str) -> bytes:
    with open_regular(path) as file:
        return file.read(MIB)


class AgentProgram(NamedTuple):
    find: Callable[[Search], Iterator[Transcript]]
    read: Reader


PROGRAMS = {
    "claude": AgentProgram(_claude, claude_records.read),
    "codex": AgentProgram(_codex, codex_records.read),
    "gemini": AgentProgram(_gemini, gemini_records.read),
    "opencode": AgentProgram(_opencode, opencode_records.read),
    "copilot": AgentProgram(_copilot, copilot_records.read),
}

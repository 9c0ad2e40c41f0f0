"""Each project's own folders for the agent programs, which its sandboxed runs have in place of the user's.

THE GUARANTEE. A sandboxed run can write transcripts only below `.slotfs/homes/<mission>/` of its own mission.
Whatever lies there is that mission's, whichever folder its records name. It gets into the user's own folders
only by `resuming.py`, which first notes the path as that mission's. A `Search` that is given the store finds
both kinds, and sets `Transcript.mission` for them. No sandboxed run has written any other transcript.

A home is laid out as a user's is by default. A run has only the programs' folders in it, never its top.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from backends import syscalls
from backends.anchor import Anchor, closing, open_file
from backends.purging import condemn
from fsmount.programs.known import PROGRAMS
from fsmount.programs.layout import StateFile
from fsmount.programs.program import AgentProgram
from fsmount.programs.resuming import MissionOf, exchange
from fsmount.programs.settings_files import JsonFormat, Settings, rebased
from fsmount.programs.transcripts import Place, home_of, start_of
from fsmount.sandbox.guards import Guards
from fsmount.sandbox.view import View
from policy.errors import SlotfsError, UsageError
from policy.names import is_within
from policy.units import MIB

# Programs read these in each other's folders too.
_INSTRUCTIONS = ("*.md", "skills", "agents", "commands")
_SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml", ".env", ".md")


class ProjectHome:
    """The programs' folders, as one run has them."""

    project_settings = tuple(
        dict.fromkeys(
            [
                *(path for program in PROGRAMS.values() for path in program.layout.project_settings),
                *(".cursor/hooks.json", ".cursor/mcp.json", ".vscode/mcp.json"),
            ]
        )
    )

    def __init__(
        self,
        store: str,
        mission: str,
        command: str,
        writes: Sequence[str],
        caches: Callable[[], str],
        mission_of: MissionOf,
    ) -> None:
        """The run has the program that is its `command`, and those whose folders are among its `writes`.

        `caches` makes and returns a folder for them.
        """
        self._store, self._mission, self._caches, self._mission_of = store, mission, caches, mission_of
        self._top, named = home_of(store, mission), {os.path.realpath(os.path.expanduser(w)) for w in writes}
        self._own = [
            program
            for program in PROGRAMS.values()
            if program.name == os.path.basename(command) or named & set(map(_real, _folders(program)))
        ]
        self._workdir = os.getcwd()
        self._folders: dict[str, str] = {}
        """Each folder in the home, by the path at which the run has it."""

    def borrowed_logins(self) -> list[str]:
        names = []
        for program in self._own:
            states = (Path(file.place.path()) for file in program.layout.state_files)
            text = "".join(f"{name}={value}\n" for name, value in os.environ.items())
            text += _settings_text(program) + "".join(map(_text, states))
            names += [
                name for signs, name in program.layout.borrowed_logins.items() if re.search(signs, text)
            ]
        return names

    def cover(self, view: View, guards: Guards) -> None:
        for program in PROGRAMS.values():
            is_own = program in self._own
            _refuse_opened_transcripts(view, program, is_own)
            if is_own:
                self._substitute(view, program)
            for place in (*_folders(program), *program.layout.transcripts):
                # The usual place may be in use too, by a program that is started without the variable.
                for folder in {_real(place), os.path.realpath(place.path({}))} - self._folders.keys():
                    _hide_folder(view, folder)
            for name in () if is_own else _entries(_real(program.folder), program.layout.logins):
                path = os.path.realpath(f"{program.folder.path()}/{name}")  # It may be a link.
                if view.shows(path) and not view.lets_through(path):
                    view.hide_paths([path])
            for file in program.layout.state_files:
                for path in {_real(file.place), os.path.realpath(file.place.path({}))}:
                    if view.shows(path) and os.path.isfile(path) and not view.lets_through(path):
                        view.show_instead(path, b"{}\n")
                    guards.keep(path, os.path.dirname(path))
            # The user's settings may be links into the working folder.
            for name in _entries(folder := program.folder.path(), [*program.layout.settings, *_INSTRUCTIONS]):
                guards.keep(f"{folder}/{name}", view.workdir)
            for place in _folders(program):
                guards.keep(place.path(), view.workdir)

    def _substitute(self, view: View, program: AgentProgram) -> None:
        layout = program.layout
        for place in (*_folders(program), *layout.caches):
            own = place.path({"HOME": self._caches() if place in layout.caches else self._top})
            os.makedirs(own, 0o700, exist_ok=True)
            os.chmod(own, 0o700)  # An earlier run may have locked it.
            self._folders[path := os.path.realpath(place.made())] = own
            view.substitute(path, own)
        folder = _real(program.folder)
        for name in [*_entries(folder, [*layout.settings, *_INSTRUCTIONS]), *_mentioned(program)]:
            view.show_within_substitute(f"{folder}/{name}")
        for name in _entries(folder, layout.logins):
            view.substitute(f"{folder}/{name}", os.path.realpath(f"{folder}/{name}"))
        for file in layout.state_files:
            if not any(is_within(self._copy_of(file), own) for own in self._folders.values()):
                if not any(is_within(_real(file.place), path) for path in self._folders):
                    with contextlib.suppress(FileExistsError):  # Only a file that exists can be covered.
                        _write(_real(file.place), {}, os.O_EXCL)
                view.substitute(_real(file.place), self._copy_of(file))

    def _copy_of(self, file: StateFile) -> str:
        return file.place.path({"HOME": self._top})

    def furnish(self, view: View) -> Iterator[str]:
        for path, own in self._folders.items():
            _make_mount_points(own, {point[len(path) + 1 :]: point for point in view.mount_points_in(path)})
        for program in self._own:
            if program.link and os.path.islink(link := f"{program.folder.path()}/{program.link}"):
                _place_link(program.folder.path({"HOME": self._top}), program.link, os.readlink(link))
        self._workdir = view.workdir
        return self.hand_back()

    def hand_back(self) -> Iterator[str]:
        """Bring both sides up to date. Before a run, this also makes up for a power cut."""
        for program in self._own:
            try:
                for file in program.layout.state_files:
                    self._refresh(file)
                yield from exchange(program, self._store, self._mission, self._mission_of)
            except (OSError, SlotfsError) as error:
                yield f"{program.title}'s files will be brought up to date at its next run. {error}"

    def _refresh(self, file: StateFile) -> None:
        """The copy takes the user's changes since the last time, and otherwise keeps the runs'."""
        copy, original = self._copy_of(file), _real(file.place)
        last = f"{self._top}/last/{os.path.relpath(copy, self._top)}"
        whole, ours, base = _read(original), _read(copy), _read(last)
        renewed = {
            key: ours[key]
            for key, entry in whole.items()
            if entry == base.get(key) != ours.get(key)
            and file.may_return(entry)
            and file.may_return(ours.get(key))
        }
        if renewed:
            _write(original, whole := whole | renewed)
        theirs = file.own_part(whole, self._workdir)
        is_mounted = not any(is_within(copy, own) for own in self._folders.values())
        if (new := rebased(ours, base, theirs)) != ours or (is_mounted and not os.path.exists(copy)):
            _write(copy, new)
        if theirs != base:
            _write(last, theirs)


def _folders(program: AgentProgram) -> list[Place]:
    return [program.folder, *program.layout.more_folders]


def _real(place: Place) -> str:
    return os.path.realpath(place.path())


def _entries(folder: str, patterns: Sequence[str]) -> list[str]:
    names = os.listdir(folder) if os.access(f"{folder}/.", os.R_OK) else []
    matching = (name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns))
    return [name for name in matching if os.path.exists(f"{folder}/{name}")]


def _text(file: Path) -> str:
    return os.fsdecode(start_of(os.path.realpath(file)))


def _settings_text(program: AgentProgram) -> str:
    names = _entries(folder := program.folder.path(), program.layout.settings)
    return "".join(_text(Path(folder, name)) for name in names if name.endswith(_SETTINGS_SUFFIXES))


def _mentioned(program: AgentProgram) -> Iterator[str]:
    """The entries of its folder that hold a file which its settings name, such as a hook's script."""
    folder, layout = program.folder.path(), program.layout
    never = [_real(place) for place in (*layout.transcripts, *(file.place for file in layout.state_files))]
    for path in re.findall(
        rf"{re.escape(os.path.basename(folder))}\"?/(\w[\w./-]*)", _settings_text(program)
    ):
        name, is_history = path.partition("/")[0], re.search(r"\.(jsonl|sqlite|db)$", path)
        if os.path.isfile(f"{folder}/{path}") and not is_history:
            yield from [] if os.path.realpath(f"{folder}/{name}") in never else [name]


def _refuse_opened_transcripts(view: View, program: AgentProgram, is_own: bool) -> None:
    for folder in map(_real, program.layout.transcripts):
        opened = [path for path in view.given if is_within(path, folder)]
        if opened or view.workdir in map(_real, _folders(program)):
            raise UsageError(
                f"A run cannot write in {[*opened, view.workdir][0]}, where {program.title} keeps every"
                " project's conversations. Choose another folder, or use --no-sandbox."
            )
        if is_own and {folder, *map(_real, _folders(program))} & set(view.reads):
            raise UsageError(
                f"{program.title} could not save its conversation if {folder} were read-only."
                " Give --read a path inside that, or read them with `slotfs run`."
            )


def _hide_folder(view: View, folder: str) -> None:
    if view.can_write(folder) and not os.path.lexists(folder):
        os.makedirs(folder, 0o700, exist_ok=True)  # Or the run could.
    if (
        view.shows(folder)
        and os.path.isdir(folder)
        and (view.can_write(folder) or not view.lets_through(folder))
    ):
        view.show_only(folder, _entries(folder, _INSTRUCTIONS))


def _make_mount_points(own: str, originals: dict[str, str]) -> None:
    """So that bubblewrap follows no link that an earlier run has left. Empty ones from earlier runs go."""
    with contextlib.closing(Anchor(own)) as anchor:
        for entry in os.scandir(own):
            is_left = entry.name not in originals and entry.name.endswith(_SETTINGS_SUFFIXES)
            if is_left and entry.is_file(follow_symlinks=False) and not entry.stat().st_size:
                os.unlink(entry.path)
        for path, original in originals.items():
            steps = path.split("/")
            for depth in range(1, len(steps) + 1):
                step, is_folder = "/".join(steps[:depth]), depth < len(steps) or os.path.isdir(original)
                is_fit = os.path.isdir(f"{own}/{step}") if is_folder else os.path.isfile(f"{own}/{step}")
                if os.path.islink(f"{own}/{step}") or (os.path.lexists(f"{own}/{step}") and not is_fit):
                    condemn(anchor, step)


def _place_link(own: str, name: str, target: str) -> None:
    folder, _, name = name.rpartition("/")
    with contextlib.closing(Anchor(own)) as anchor, anchor.folder(folder, create=True) as parent:
        draft = f".link-{os.getpid()}"
        os.symlink(target, draft, dir_fd=parent)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)


def _read(file: str) -> Settings:
    """Empty if it is missing or broken."""
    with contextlib.suppress(ValueError, RecursionError):
        state: Any = JsonFormat().load(start_of(file, 64 * MIB).decode("utf-8-sig"))
        return state if isinstance(state, dict) else {}
    return {}


def _write(file: str, state: Settings, flags: int = 0) -> None:
    """In place, since it may be mounted in a run."""
    os.makedirs(os.path.dirname(file), 0o700, exist_ok=True)
    with closing(os.open(os.path.dirname(file), os.O_PATH)) as folder:
        fd = open_file(folder, os.path.basename(file), os.O_WRONLY | os.O_CREAT | flags, 0o600)
    with open(fd, "w") as opened:
        syscalls.reserve(fd, len(text := json.dumps(state, indent=2) + "\n"))  # Or a full disk would tear it.
        opened.write(text)
        opened.truncate()

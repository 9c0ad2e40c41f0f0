"""`slotfs setup`: putting our hooks, server and permissions in a user's own settings, and taking them out."""

import codecs
import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from backends.store import Store
from fsmount.host.checks import Finding
from fsmount.host.mounts import trees_of
from fsmount.host.places import Places
from fsmount.programs.known import PROGRAMS
from fsmount.programs.program import AgentProgram, Wiring, own_command
from fsmount.programs.settings_files import Addition, added, additions_in, hooks_for_others, parsed, removed
from fsmount.programs.transcripts import replacing
from policy.errors import SlotfsError
from policy.names import STATE_FOLDER
from policy.units import show_time

LOGIN = "login"
"""Beside the programs' names: the systemd unit that mounts at login."""


class Plan:
    """The change to one program's files, which is made for all of them or for none."""

    def __init__(self, name: str, places: Places, *, remove: bool) -> None:
        """Raises SlotfsError for a file that cannot be read or understood."""
        self._record = Path(places.home, STATE_FOLDER, "setup", f"{name}.json")
        self._places, self.program = places, PROGRAMS.get(name)
        self.before: dict[str, str | None] = {}
        self.after: dict[str, str | None] = {}
        """Both have each file's text with plain line ends, or None for no file."""
        self._styles: dict[str, tuple[str, str]] = {}
        """Each file's encoding and line end."""
        self.obstacles: list[str] = []
        """What keeps the program from using what is added."""
        recorded, self._made, self._taken = self._recorded(), list[Addition](), list[Addition]()
        if remove:
            self._remove(recorded or list(self._additions()))
            self._remove_copied()
            if self.program and self.program.link:
                link = os.path.join(self.program.folder.path(), self.program.link)
                self.after |= {link: None} if os.path.islink(link) else {}
            return
        self._remove_copied()
        self._add(self._additions())
        if self._made and (recorded or (self.program and self.program.has_hooks())):
            # Something has moved, so what an earlier `setup` added goes first. Its record may be elsewhere.
            earlier = recorded or list(self._additions())
            self.after, self._made, self._taken = dict(self.before), [], []
            self._remove(earlier)
            self._remove_copied()
            self._add(self._additions())
        self._made = self._made or recorded

    def _recorded(self) -> list[Addition]:
        with _naming(str(self._record)), contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            return [Addition(*one) for one in json.loads(self._record.read_bytes())]
        return []

    def _additions(self) -> Iterator[Addition]:
        """Yields one at a time, since a later one may depend on where an earlier one went."""
        variables = _variables(self._places)
        if not (program := self.program):
            yield from _login_unit(variables)
            return
        folder = program.folder.path()

        def planned(name: str) -> Any:
            with _naming(file := os.path.join(folder, name)):
                return parsed(file, self._text(file))

        server: dict[str, Any] = {"command": own_command(), "args": ["mcp", "--for", program.name]}
        server |= {"env": variables} if variables else {}
        tree = next((tree.point for tree in trees_of(self._places.home)), self._places.mountpoint_or_default)
        wiring = Wiring(program, program.hooks.events, server, [tree], variables, planned)
        self.obstacles = list(program.obstacles(wiring))
        for name, ours in program.settings(wiring):
            yield from additions_in(os.path.join(folder, name), ours)

    def _text(self, file: str) -> str | None:
        """As planned so far."""
        if file not in self.before:
            is_there = os.path.exists(file)
            data = Path(file).read_bytes() if is_there else b""
            encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
            end = "\r\n" if data.count(b"\n") == data.count(b"\r\n") > 0 else "\n"
            self._styles[file] = encoding, end
            self.before[file] = self.after[file] = (
                data.decode(encoding).replace(end, "\n") if is_there else None
            )
        return self.after[file]

    def _add(self, additions: Iterable[Addition]) -> None:
        for addition in additions:
            with _naming(file := addition.file):
                self.after[file], made = added(self._text(file), addition)
            self._made += [made] if made else []

    def _remove(self, additions: list[Addition]) -> None:
        for addition in reversed(additions):
            with _naming(file := addition.file):
                self.after[file] = removed(old := self._text(file), addition)
            self._taken += [addition] if self.after[file] != old else []

    def _remove_copied(self) -> None:
        if self.program and self.program.hooks.file.endswith(".json"):
            with _naming(file := os.path.join(self.program.folder.path(), self.program.hooks.file)):
                self._remove(list(hooks_for_others(file, self._text(file), self.program.name)))

    @property
    def changed(self) -> list[str]:
        return [file for file, text in self.after.items() if text != self.before.get(file, "")]

    @property
    def displaced(self) -> list[str]:
        """The user's settings and files that ours take the place of."""
        return [".".join(one.keys) or one.file for one in self._made if one.replaced is not None]

    def lines(self, file: str) -> Iterator[str]:
        """What goes and what comes. Nothing of the user's is shown: these files hold keys."""
        for sign, additions, others in (("-", self._taken, self._made), ("+", self._made, self._taken)):
            for one in (one for one in additions if one.file == file and (sign == "+" or one.keys)):
                entry = f"{'.'.join(one.keys)}: {json.dumps(one.value, ensure_ascii=False)}"
                entry += " (in place of yours)" if sign == "+" and one.replaced is not None else ""
                if not any(
                    (o.file, list(o.keys), o.value) == (file, list(one.keys), one.value) for o in others
                ):
                    yield from (
                        f"{sign} {line}" for line in ([entry] if one.keys else one.value.splitlines())
                    )

    def apply(self) -> None:
        """The record of what is added comes first, so that all of it can be removed after a kill."""
        for file in self.changed:
            if file in self.before and os.path.exists(file) and not _is_writable(os.path.realpath(file)):
                raise SlotfsError(f"{file} is read-only. Where it comes from, add what `--dry-run` shows.")
        if self._made and self.changed:
            store = Store(str(self._record.parents[2]))
            store.save(f"setup/{self._record.name}", json.dumps(self._made, default=str), durable=True)
        for file in self.changed:
            if (text := self.after[file]) is None and not (file in self.before and os.path.islink(file)):
                os.unlink(file)
            else:  # A link that the user has made stays.
                encoding, end = self._styles[file]
                text = text or ("{}\n" if file.endswith(".json") else "")
                _replace(os.path.realpath(file), text.replace("\n", end).encode(encoding))
        if not self._made:
            self._record.unlink(missing_ok=True)


@contextlib.contextmanager
def _naming(file: str) -> Iterator[None]:
    """Turn a failure to read or to parse into a SlotfsError that names the file."""
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SlotfsError(
            f"{file} cannot be understood: {cause}. Mend it, and run `slotfs setup` again."
        ) from None


def _variables(places: Places) -> dict[str, str]:
    """An editor starts programs without the shell's variables, and maybe with its own XDG_DATA_HOME."""
    named = {
        "SLOTFS_HOME": places.home,
        "SLOTFS_CONFIG": places.config_or_default,
        "SLOTFS_MOUNT": places.mountpoint,
    }
    return {name: path for name, path in named.items() if path}


def _is_writable(file: str) -> bool:
    return bool(os.stat(file).st_mode & 0o200) and os.access(os.path.dirname(file), os.W_OK)


def _replace(file: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(file), 0o700, exist_ok=True)
    with replacing(file, durable=True) as draft:
        draft.write(data)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(draft.fileno(), os.stat(file).st_mode)


def _login_unit(variables: dict[str, str]) -> Iterator[Addition]:
    def quoted(word: str) -> str:
        return json.dumps(word.replace("%", "%%"), ensure_ascii=False)

    folder = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/systemd/user"
    lines = "".join(f"Environment={quoted(f'{k}={v}')}\n" for k, v in variables.items())
    unit = Path(__file__).with_name("slotfs.service").read_text().replace("Type=", f"{lines}Type=")
    yield Addition(
        f"{folder}/slotfs.service", (), unit.replace("%h/.local/bin/slotfs", quoted(own_command()))
    )
    yield Addition(f"{folder}/default.target.d/slotfs.conf", (), "[Unit]\nWants=slotfs.service\n")


def installed_programs() -> list[AgentProgram]:
    """Also one that an editor's extension has brought, and that only its folder shows."""
    return [one for one in PROGRAMS.values() if shutil.which(one.name) or os.path.isdir(one.folder.path())]


def check_programs(places: Places) -> Iterator[Finding]:
    for program in installed_programs():
        subject, stamp = program.title, Path(places.home, STATE_FOLDER, "hooks", program.name)
        try:
            plan = Plan(program.name, places, remove=False)
            is_partial = program.has_hooks()
            state = "is set up in part, or for another slotfs or program" if is_partial else "is not set up"
            remedy = [f"It {state}. Run `slotfs setup {program.name}`."] if plan.changed else []
            problem = " ".join([*remedy, *plan.obstacles]) or None
        except SlotfsError as error:
            problem = str(error)
        ran = f"last ran at {show_time(stamp.stat().st_mtime)}" if stamp.exists() else "have not run yet"
        yield Finding(
            subject if problem else f"{subject} is set up, and its hooks {ran}", problem, needed=False
        )

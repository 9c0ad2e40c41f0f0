"""`slotfs setup`: putting our hooks, server and permissions in a user's own settings, and taking them out."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from backends.store import Store
from fsmount.conversations.scope import PROGRAM_NAMES
from fsmount.host.checks import Finding
from fsmount.host.places import Places
from fsmount.programs.adapter import Installation
from fsmount.programs.settings_files import Addition, added, removed
from fsmount.programs.start import ADAPTERS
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
        self.before: dict[str, str | None] = {}
        self.after: dict[str, str | None] = {}
        recorded, self._made, self._taken = self._recorded(), list[Addition](), list[Addition]()
        additions = _login_unit if name == LOGIN else ADAPTERS[name].additions
        installation = Installation(places, self._text)
        if remove:
            self._remove(recorded or list(additions(installation)))
            if name != LOGIN:
                self.after |= {link: None for link in ADAPTERS[name].links() if os.path.islink(link)}
            return
        self._add(additions(installation))
        if self._made and recorded:  # Something has moved, so what an earlier `setup` added goes first.
            self.after, self._made = dict(self.before), []
            self._remove(recorded)
            self._add(additions(installation))
        self._made = self._made or recorded

    def _recorded(self) -> list[Addition]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return [Addition(*one) for one in json.loads(self._record.read_bytes())]
        return []

    def _text(self, file: str) -> str | None:
        """As planned so far."""
        if file not in self.before:
            is_there = os.path.exists(file)
            self.before[file] = self.after[file] = Path(file).read_bytes().decode() if is_there else None
        return self.after[file]

    @contextlib.contextmanager
    def _editing(self, file: str) -> Iterator[list[str | None]]:
        """Yields the text to change, with plain line ends and no BOM. It gets those back."""
        try:
            text = self._text(file)
            mark = "\ufeff" if text and text.startswith("\ufeff") else ""
            end = "\r\n" if text and text.count("\n") == text.count("\r\n") > 0 else "\n"
            yield (box := [text and text.removeprefix(mark).replace(end, "\n")])
            self.after[file] = box[0] and mark + box[0].replace("\n", end)
        except (OSError, ValueError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SlotfsError(
                f"{file} cannot be understood: {cause}. Mend it, and run `slotfs setup` again."
            ) from None

    def _add(self, additions: Iterable[Addition]) -> None:
        for addition in additions:
            with self._editing(addition.file) as text:
                text[0], made = added(text[0], addition)
                self._made += [made] if made else []

    def _remove(self, additions: list[Addition]) -> None:
        for addition in reversed(additions):
            with self._editing(addition.file) as text:
                text[0], old = removed(text[0], addition), text[0]
                self._taken += [addition] if text[0] != old else []

    @property
    def changed(self) -> list[str]:
        return [file for file, text in self.after.items() if text != self.before.get(file, "")]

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
                raise SlotfsError(f"{file} is read-only. Add the lines above where that file comes from.")
        if self._made and self.changed:
            store = Store(str(self._record.parents[2]))
            store.save(f"setup/{self._record.name}", json.dumps(self._made), durable=True)
        for file in self.changed:
            if (text := self.after[file]) is None and not (file in self.before and os.path.islink(file)):
                os.unlink(file)
            else:  # A link that the user has made stays.
                _replace(os.path.realpath(file), text or ("{}\n" if file.endswith(".json") else ""))
        if not self._made:
            self._record.unlink(missing_ok=True)


def _is_writable(file: str) -> bool:
    return bool(os.stat(file).st_mode & 0o200) and os.access(os.path.dirname(file), os.W_OK)


def _replace(file: str, text: str) -> None:
    os.makedirs(folder := os.path.dirname(file), 0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".slotfs-")
    try:
        with open(descriptor, "wb") as output:
            output.write(text.encode())
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(file, draft)
            output.flush()
            os.fsync(output)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


def _login_unit(installation: Installation) -> Iterator[Addition]:
    def quoted(word: str) -> str:
        return json.dumps(word.replace("%", "%%"), ensure_ascii=False)

    folder = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/systemd/user"
    variables = "".join(f"Environment={quoted(f'{k}={v}')}\n" for k, v in installation.variables.items())
    unit = Path(__file__).with_name("slotfs.service").read_text().replace("Type=", f"{variables}Type=")
    yield Addition(
        f"{folder}/slotfs.service", (), unit.replace("%h/.local/bin/slotfs", quoted(installation.command))
    )
    yield Addition(f"{folder}/default.target.d/slotfs.conf", (), "[Unit]\nWants=slotfs.service\n")


def installed_programs() -> list[str]:
    """Also one that an editor's extension has brought, and that only its folder shows."""
    return [
        name for name, adapter in ADAPTERS.items() if shutil.which(name) or os.path.isdir(adapter.folder())
    ]


def check_programs(places: Places) -> Iterator[Finding]:
    for name in installed_programs():
        subject, stamp = PROGRAM_NAMES[name], Path(places.home, STATE_FOLDER, "hooks", name)
        try:
            is_whole = not (plan := Plan(name, places, remove=False)).changed
            state = (
                "is set up in part, or for another slotfs" if ADAPTERS[name].has_hooks() else "is not set up"
            )
            problem = None if is_whole else f"It {state}. Run `slotfs setup {name}`."
            if any(re.search(r'"disableAllHooks"\s*:\s*true', text or "") for text in plan.before.values()):
                problem = "Its settings turn all hooks off. Take `disableAllHooks` out."
        except SlotfsError as error:
            problem = str(error)
        ran = f"last ran at {show_time(stamp.stat().st_mtime)}" if stamp.exists() else "have not run yet"
        yield Finding(
            subject if problem else f"{subject} is set up, and its hooks {ran}", problem, needed=False
        )

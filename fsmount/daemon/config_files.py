"""Finding and reading the config."""

import importlib.util
import itertools
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from backends.git.worktree import fault_of
from fsmount.host.paths import passes_through
from fsmount.host.places import Places, overlap
from policy.config.build import build_config, declared_folders
from policy.config.model import Config, projects_by_folder
from policy.errors import ConfigError
from policy.names import is_within
from policy.remote import INSTALL_REMOTE
from policy.slots import DirectorySource, FolderSource, GitSource, PostgresSource, SlotSpec
from policy.templates import STARTER_CONFIG
from policy.units import MIB

_LARGEST_FILE = MIB
# Emacs's locks and macOS's resource forks.
_LITTER = (".#", "._")


class Loaded(NamedTuple):
    config: Config
    files: list[str]


class ConfigFiles:
    def __init__(self, places: Places) -> None:
        self.root = places.config_or_default
        self.is_folder = (
            os.path.isdir(self.root) if os.path.lexists(self.root) else not self.root.endswith(".hcl")
        )
        self._mountpoint = os.path.realpath(places.mountpoint_or_default)
        self._home = os.path.realpath(places.home)
        self._folder = self.root if self.is_folder else os.path.dirname(self.root)
        self._real_folder = os.path.realpath(self._folder)
        self._slot_folders: set[str] = set()
        self.texts: list[str] = []
        """The files that `load("...")` last asked for, found or not."""

    def find(self) -> list[str]:
        """In name order. What agents can write, a slot's folder for one, is never config."""
        if not self.is_folder:
            return [self.root] if os.path.lexists(self.root) else []
        found, pending = [], [""]
        while pending:
            folder = pending.pop()
            try:
                entries = list(os.scandir(self.root + folder))
            except OSError:
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if entry.name.endswith(".hcl") and not entry.name.startswith(_LITTER):
                        found.append(entry.path)
                elif not entry.name.startswith(".") and not self._holds_memory(f"{folder}/{entry.name}"):
                    pending.append(f"{folder}/{entry.name}")
        return sorted(found, key=lambda path: path.split("/"))

    def _holds_memory(self, below_root: str) -> bool:
        folder = self._real_folder + below_root
        return folder in (self._mountpoint, self._home) or folder in self._slot_folders

    def write_starter(self) -> str | None:
        """Only where there is no config at all. Returns the file written."""
        if self.find():
            return None
        path = Path(self.root, "slotfs.hcl") if self.is_folder else Path(self.root)
        try:
            path.parent.mkdir(0o755, parents=True, exist_ok=True)
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
                file.write(STARTER_CONFIG)
        except OSError as error:
            cause = f"there is no config, and none can be written ({error.strerror})"
            raise ConfigError(str(path), cause, "Name one with --config") from None
        return str(path)

    def write_new(self, stem: str, text: str) -> str:
        """Add a file to the config folder, whole or not at all, under a name that is free. Returns it."""
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=".draft-") as draft:
            draft.write(text.encode())
            draft.flush()
            os.fchmod(draft.fileno(), 0o644)
            os.fsync(draft)
            names = (f"{self.root}/{stem}{f'-{n}' if n > 1 else ''}.hcl" for n in itertools.count(1))
            path = next(name for name in names if not os.path.lexists(name))
            os.link(draft.name, path)
        return path

    def load(self, admits: Callable[[str], bool] = lambda file: True) -> Loaded:
        """Blocks. Raises ConfigError."""
        self._slot_folders, texts = set(), {}
        for file in sorted(filter(admits, self.find()), key=lambda file: file.count("/")):
            if not any(is_within(os.path.realpath(file), folder) for folder in self._slot_folders):
                texts[file] = self._read_config(file)
                if self.is_folder and "backend" in texts[file]:
                    folders = {self._resolve(file, path) for path in declared_folders(file, texts[file])}
                    self._slot_folders |= {
                        folder for folder in folders if not is_within(self._real_folder, folder)
                    }
        if not texts:
            raise ConfigError(
                self.root, "there is no config here", "Write a *.hcl file, or name one with --config"
            )
        files = sorted(texts, key=lambda path: path.split("/"))
        self.texts = []
        config = build_config({file: texts[file] for file in files}, self._load)
        return Loaded(self._with_real_folders(config, files), files)

    def stat(self, file: str) -> os.stat_result:
        """Raises ValueError for a file in the mount, where the daemon would wait on itself."""
        found = os.lstat(file)
        if not stat.S_ISLNK(found.st_mode):
            return found
        if passes_through(file, [self._mountpoint]):
            raise ValueError("it lies in the mount")
        return os.stat(file)

    def _read_config(self, file: str) -> str:
        try:
            return self._read(file)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{file}:{line}", "this is not UTF-8", "Save the file as UTF-8") from None
        except ValueError as error:
            raise ConfigError(file, str(error), "Mend it, split it or move it away") from None

    def _read(self, file: str) -> str:
        """Raises ValueError with the cause."""
        try:
            found = self.stat(file)
            if not stat.S_ISREG(found.st_mode):
                raise ValueError("it is not a regular file")
            if found.st_size > _LARGEST_FILE:
                raise ValueError("it is larger than 1 MiB")
            return Path(file).read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(f"it cannot be read ({error.strerror})") from None

    def _load(self, declaring_file: str, name: str) -> str:
        if not name.lower().endswith((".md", ".txt")):
            raise ValueError("it is not a .md or .txt file")
        beside = os.path.join(os.path.dirname(declaring_file), name)
        from_top = os.path.join(self._folder, name.removeprefix("@/"))
        path = (
            beside
            if name.startswith(("./", "../")) or (os.path.lexists(beside) and not os.path.lexists(from_top))
            else from_top
        )
        if passes_through(path, [self._mountpoint]) or not is_within(
            os.path.realpath(path), self._real_folder
        ):
            raise ValueError("it lies outside the config folder")
        self.texts.append(os.path.normpath(path))
        return self._read(path)

    def _resolve(self, declaring_file: str, path: str) -> str:
        path = os.path.join(os.path.dirname(declaring_file), os.path.expanduser(path))
        return self._mountpoint if passes_through(path, [self._mountpoint]) else os.path.realpath(path)

    def _with_real_folders(self, config: Config, files: Collection[str]) -> Config:
        taken = {self._home: "the store", self._mountpoint: "the mount point"}
        memories: dict[str, SlotSpec] = {}
        for address, spec in config.memories.items():
            if isinstance(spec.source, FolderSource):
                source = self._placed(spec.source)
                # Several memories of one repository may share its skills.
                skills = [source.skills_path] if isinstance(source, GitSource) else []
                for folder in (source.path, *skills):
                    _refuse_clash(source, folder, taken, files)
                taken[source.path] = f"the folder of {address}"
                spec = replace(spec, source=source)
            memories[address] = spec
        for address, spec in memories.items():
            if isinstance(spec.source, PostgresSource):
                memories[address] = replace(spec, source=self._with_real_key(spec.source, taken))
        projects = projects_by_folder(
            (self._resolve(self.root, folder), project) for folder, project in config.projects.items()
        )
        return replace(config, memories=memories, projects=projects)

    def _with_real_key(self, source: PostgresSource, taken: Mapping[str, str]) -> PostgresSource:
        if not all(map(importlib.util.find_spec, ("psycopg", "nacl"))):
            raise ConfigError(
                source.declared_at,
                "a postgres backend needs the extra `remote`, which is not installed",
                INSTALL_REMOTE,
            )
        file = source.declared_at.rpartition(":")[0]
        slots = {f"{self._home}/{top}": "a slot" for top in ("memories", "scratchpads")}
        for folder, name in {**taken, **slots}.items():
            if folder != self._home and is_within(self._resolve(file, source.key_file), folder):
                raise ConfigError(
                    source.declared_at, f"the key lies in {name}", "Keep it where agents cannot read it"
                )
        # As it is spelt, so that a sandbox can guard the links on the way too.
        return replace(
            source, key_file=os.path.join(os.path.dirname(file), os.path.expanduser(source.key_file))
        )

    def _placed(self, source: FolderSource) -> FolderSource:
        file = source.declared_at.rpartition(":")[0]
        if isinstance(source, DirectorySource):
            return replace(source, path=self._resolve(file, source.path))
        source = replace(source, repo=self._resolve(file, source.repo))
        if source.repo == self._mountpoint:
            raise ConfigError(source.declared_at, "the repository lies in the mount", "Clone it elsewhere")
        if fault := fault_of(source):
            raise ConfigError(source.declared_at, *fault)
        return source


def _refuse_clash(
    source: FolderSource, folder: str, taken: Mapping[str, str], files: Collection[str]
) -> None:
    clashes = [name for other, name in taken.items() if overlap(folder, other)]
    clashes += ["the config" for file in files if is_within(os.path.realpath(file), folder)]
    if clashes:
        raise ConfigError(source.declared_at, f"{folder} overlaps {clashes[0]}", "Choose a folder apart")
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise ConfigError(source.declared_at, f"{folder} is not a folder", "Name a folder")

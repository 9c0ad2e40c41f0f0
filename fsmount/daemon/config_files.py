"""Finding and reading the config."""

import contextlib
import itertools
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from backends.kinds import SOURCES
from backends.unreadable import is_transient, suppress_unreadable
from fsmount.host.paths import free_path, passes_through
from fsmount.host.places import Places, overlap
from policy.addresses import Address
from policy.config.build import build_config, declared_folders, declared_packets
from policy.config.model import Config, projects_by_folder
from policy.config.starter import STARTER_CONFIG
from policy.errors import ConfigError
from policy.names import is_within
from policy.slots import SlotSpec
from policy.sources import PacketSource, Source
from policy.units import MIB

_LARGEST_FILE = MIB
# Emacs's locks and macOS's resource forks.
_JUNK_PREFIXES = (".#", "._")


Texts = tuple[list[str], dict[str, str]]
"""The config's files, and all that was read for it by path. From these it can be loaded again."""


class Loaded(NamedTuple):
    config: Config
    files: list[str]
    texts: Texts


class ConfigFiles:
    def __init__(self, places: Places, *, is_mounted: bool = False) -> None:
        """With `is_mounted` the mount point is not resolved: that would wait for this very daemon."""
        self.root = places.config_or_default
        self.is_folder = (
            os.path.isdir(self.root) if os.path.lexists(self.root) else not self.root.endswith(".hcl")
        )
        mountpoint = places.mountpoint_or_default
        self._mountpoint = mountpoint if is_mounted else os.path.realpath(mountpoint)
        self._home = os.path.realpath(places.home)
        self._folder = self.root if self.is_folder else os.path.dirname(self.root)
        self._real_folder = os.path.realpath(self._folder)
        self._slot_folders: set[str] = set()
        self.texts: list[str] = []
        """The files that `load("...")` last asked for, found or not, and any packet's missing folder."""
        self._contents: dict[str, str] = {}

    def find(self) -> list[str]:
        """The config files, in name order. Folders that agents can write, such as a slot's, are left out."""
        if not self.is_folder:
            return [self.root] if os.path.lexists(self.root) else []
        found, pending = [], [""]
        while pending:
            folder, entries = pending.pop(), []
            with suppress_unreadable():
                entries = list(os.scandir(self.root + folder))
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if entry.name.endswith(".hcl") and not entry.name.startswith(_JUNK_PREFIXES):
                        found.append(entry.path)
                elif not entry.name.startswith(".") and not self._holds_memory(f"{folder}/{entry.name}"):
                    pending.append(f"{folder}/{entry.name}")
        return sorted(found, key=lambda path: path.split("/"))

    def _holds_memory(self, below_root: str) -> bool:
        folder = self._real_folder + below_root
        return folder in (self._mountpoint, self._home) or folder in self._slot_folders

    def write_starter(self) -> str | None:
        """Write the starter config if there is no config at all. Returns the file written."""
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

    def write_new(self, stem: str, text: str, mode: int = 0o644) -> str:
        """Add a file to the config folder, whole or not at all, under a name that is free. Returns it."""
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=".draft-") as draft:
            draft.write(text.encode())
            draft.flush()
            os.fchmod(draft.fileno(), mode)
            os.fsync(draft)
            path = free_path(f"{self.root}/{stem}", ".hcl")
            os.link(draft.name, path)
        return path

    def load(self, admits: Callable[[str], bool] = lambda file: True, earlier: Texts | None = None) -> Loaded:
        """Blocks. Raises ConfigError, or a transient OSError."""
        self._slot_folders, self._contents = set(), dict(earlier[1]) if earlier else {}
        texts = self._config_texts(earlier[0] if earlier else filter(admits, self.find()))
        if not texts:
            raise ConfigError(
                self.root, "there is no config here", "Write a *.hcl file, or name one with --config"
            )
        files = sorted(texts, key=lambda path: path.split("/"))
        self.texts = []
        config = build_config({file: texts[file] for file in files}, self._load_text, SOURCES)
        config = self._with_real_folders(config, files, packets_exist=earlier is None)
        return Loaded(config, files, (files, self._contents))

    def _config_texts(self, found: Iterable[str]) -> dict[str, str]:
        """The texts of the files that lie in no memory's or packet's folder."""
        texts: dict[str, str] = {}
        unreadable: dict[str, ConfigError] = {}
        for file in sorted(found, key=lambda file: file.count("/")):
            if not any(is_within(self._real(file), folder) for folder in self._slot_folders):
                try:
                    texts[file] = self._read_config(file)
                except ConfigError as error:
                    unreadable[file] = error
                self._slot_folders |= self._backend_folders(file, texts.get(file, ""))
        if self.is_folder and (packets := self._packet_folders(texts)):
            texts = {file: text for file, text in texts.items() if not self._lies_in(packets, file)}
            self._slot_folders = packets.union(*itertools.starmap(self._backend_folders, texts.items()))
            unreadable = {f: error for f, error in unreadable.items() if not self._lies_in(packets, f)}
        for error_in_config in unreadable.values():
            raise error_in_config
        return texts

    def _packet_folders(self, texts: Mapping[str, str]) -> set[str]:
        """The folders of the packets that the files declare. A block inside a packet is only a sample."""
        claims: list[tuple[str, str]] = []
        for source in declared_packets(texts) if any("packet" in text for text in texts.values()) else ():
            with contextlib.suppress(ConfigError):  # The config's own check reports these.
                if not self._lies_in([folder := self._packet_folder(source)], _file_of(source)):
                    claims.append((_file_of(source), folder))
        folders: set[str] = set()
        while claims:
            claimed = {folder for _, folder in claims}
            sure = [claim for claim in claims if not self._lies_in(claimed, claim[0])] or claims[:1]
            folders |= {folder for _, folder in sure}
            claims = [claim for claim in claims if claim not in sure and not self._lies_in(folders, claim[0])]
        return folders

    def _packet_folder(self, source: Source) -> str:
        """A packet's real folder. Raises ConfigError unless it lies strictly inside the config's."""
        (path,), top, beside = source.folders, self._real_folder, os.path.dirname(_file_of(source))
        folder = self._real(f"{top}/{path[2:]}" if path.startswith("@/") else f"{beside}/{path}")
        if folder == top or not is_within(folder, top):
            cause = f"the packet's path leads to {folder}, which is not a folder inside {top}"
            raise ConfigError(source.declared_at, cause, "Move the files to one that is")
        return folder

    def _lies_in(self, folders: Collection[str], file: str) -> bool:
        """For a file that is a link, where it leads does not count."""
        return any(is_within(self._real(os.path.dirname(file)), folder) for folder in folders)

    def _backend_folders(self, file: str, text: str) -> set[str]:
        paths = declared_folders(file, text, SOURCES) if self.is_folder and "backend" in text else []
        folders = (self._real(_beside(file, path)) for path in paths)
        return {folder for folder in folders if not is_within(self._real_folder, folder)}

    def stat(self, file: str) -> os.stat_result:
        """Raises ValueError for a file in the mount, where the daemon would wait on itself."""
        st = os.lstat(file)
        if not stat.S_ISLNK(st.st_mode):
            return st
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
        if file in self._contents:
            return self._contents[file]
        try:
            st = self.stat(file)
            if not stat.S_ISREG(st.st_mode):
                raise ValueError("it is not a regular file")
            if st.st_size > _LARGEST_FILE:
                raise ValueError("it is larger than 1 MiB")
            return self._contents.setdefault(file, Path(file).read_text("utf-8-sig"))
        except OSError as error:
            if is_transient(error):
                raise
            raise ValueError(f"it cannot be read ({error.strerror})") from None

    def _load_text(self, declaring_file: str, name: str) -> str:
        if not name.lower().endswith((".md", ".txt")):
            raise ValueError("it is not a .md or .txt file")
        starts = [self._folder] if name.startswith("@/") else [self._folder, os.path.dirname(declaring_file)]
        paths = [os.path.join(start, name.removeprefix("@/")) for start in starts]
        paths = [path for path in paths if self._is_inside(path)]
        if not paths:
            raise ValueError("it lies outside the config folder")
        # Squadron starts at the top. Release 0.1 also looked beside the file, and such configs still work.
        self.texts += map(os.path.normpath, paths)
        return self._read(next((p for p in paths if p in self._contents or os.path.lexists(p)), paths[0]))

    def _real(self, path: str) -> str:
        """Like `realpath`, but it stops at the mount, where the daemon would wait on itself."""
        return self._mountpoint if passes_through(path, [self._mountpoint]) else os.path.realpath(path)

    def _is_inside(self, path: str) -> bool:
        return (real := self._real(path)) != self._mountpoint and is_within(real, self._real_folder)

    def _with_real_folders(self, config: Config, files: Collection[str], *, packets_exist: bool) -> Config:
        taken = {self._home: "the store", self._mountpoint: "the mount point"}
        memories: dict[Address, SlotSpec] = {}
        for address, spec in config.memories.items():
            source = spec.source.located(_Locator(spec.source, self._mountpoint))
            for folder in source.folders:
                _refuse_clash(source, folder, taken, files)
            taken |= dict.fromkeys(source.folders[:1], f"the folder of {address}")
            memories[address] = replace(spec, source=source)
        packets = {
            address: replace(spec, source=self._real_packet(spec.source, taken, files, packets_exist))
            for address, spec in config.packets.items()
        }
        taken |= {spec.source.folders[0]: f"the folder of {address}" for address, spec in packets.items()}
        del taken[self._home]
        taken |= {f"{self._home}/{top}": "a slot" for top in ("memories", "scratchpads")}
        for source in (spec.source for spec in memories.values()):
            for key, (folder, name) in itertools.product(source.key_files, taken.items()):
                if is_within(self._real(key), folder):
                    remedy = "Keep it where agents cannot read it"
                    raise ConfigError(source.declared_at, f"the key lies in {name}", remedy)
        projects = projects_by_folder(
            (self._real(_beside(self.root, folder)), project) for folder, project in config.projects.items()
        )
        return replace(config, memories=memories, projects=projects, packets=packets)

    def _real_packet(
        self, source: Source, taken: Mapping[str, str], files: Collection[str], must_exist: bool
    ) -> Source:
        folder = self._packet_folder(source)
        _refuse_clash(source, folder, taken, files)
        if must_exist and not os.path.isdir(folder):
            self.texts.append(folder)  # So that the config is read again once it is there.
            remedy = (
                "Make it, or mend the path: it starts at this file's folder, or with `@/` at the config's top"
            )
            raise ConfigError(source.declared_at, f"there is no folder {folder}", remedy)
        return PacketSource(folder, declared_at=source.declared_at)


def _beside(declaring_file: str, path: str) -> str:
    return os.path.join(os.path.dirname(declaring_file), os.path.expanduser(path))


def _file_of(source: Source) -> str:
    return source.declared_at.rpartition(":")[0]


class _Locator(NamedTuple):
    source: Source
    mountpoint: str

    def spelt(self, path: str) -> str:
        return _beside(_file_of(self.source), path)

    def real(self, path: str) -> str:
        if passes_through(self.spelt(path), [self.mountpoint]):
            cause = f"{path} lies in the mount, so it overlaps the mount point"
            raise ConfigError(self.source.declared_at, cause, "Choose a folder apart")
        return os.path.realpath(self.spelt(path))


def _refuse_clash(source: Source, folder: str, taken: Mapping[str, str], files: Collection[str]) -> None:
    clashes = [name for other, name in taken.items() if overlap(folder, other)]
    clashes += ["the config" for file in files if is_within(os.path.realpath(file), folder)]
    if clashes:
        raise ConfigError(source.declared_at, f"{folder} overlaps {clashes[0]}", "Choose a folder apart")
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise ConfigError(source.declared_at, f"{folder} is not a folder", "Name a folder")

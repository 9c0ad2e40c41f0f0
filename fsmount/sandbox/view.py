"""What a sandbox sees of the host, as a plan of mounts."""

import itertools
import os
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from fsmount.host.paths import steps
from fsmount.host.places import overlap
from policy.errors import UsageError
from policy.names import AGENT_SETTINGS_FOLDERS, SANDBOX_SLOTS, is_within
from policy.runs.sandbox import HiddenPaths

_PRIVATE = ("/tmp", "/var/tmp", "/dev/shm")
_REPLACED = ("/proc", "/dev", SANDBOX_SLOTS)


class Layer(Enum):
    READ_ONLY = auto()
    WRITABLE = auto()
    PRIVATE = auto()
    """An empty folder of the run's own."""
    EMPTY = auto()
    """An empty folder that stays so."""
    MASKED = auto()
    """A file that cannot be opened."""
    LINK = auto()
    SUBSTITUTED = auto()
    """Another file or folder of the host's, which is writable."""


class View:
    """Each path is governed by the deepest layer that holds it."""

    def __init__(
        self,
        workdir: str,
        writes: Sequence[str],
        reads: Sequence[str] = (),
        *,
        writes_in_workdir: bool = True,
    ) -> None:
        self.workdir, self.writes, self.reads = workdir, writes, reads
        self.given = [workdir, *writes]
        self._layers = {"/": Layer.READ_ONLY, "/sys": Layer.READ_ONLY, "/run": Layer.EMPTY}
        self._layers |= {
            path: Layer.PRIVATE for path in _PRIVATE if os.path.isdir(path) and not os.path.islink(path)
        }
        for path in reads:
            if any(is_within(path, replaced) for replaced in _REPLACED) and not is_within(path, "/dev/shm"):
                raise UsageError(f"A run cannot be shown {path}. For a device, use --device.")
            self._layers[path] = Layer.READ_ONLY
        for path in self.given:
            if any(is_within(path, replaced) for replaced in _REPLACED) and not is_within(path, "/dev/shm"):
                raise UsageError(f"A run cannot write in {path}. Choose another folder.")
            self._layers[path] = Layer.WRITABLE if writes_in_workdir or path in writes else Layer.READ_ONLY
        self._work_trees = [step for step in steps(workdir) if os.path.lexists(f"{step}/.git")]
        self._guarded: list[str] = []
        self._sources: dict[str, str] = {}
        self.copies: dict[str, bytes] = {}
        """What the run sees in place of these files."""
        self.devices: list[str] = []
        self.repositories: dict[str, list[str]] = {}
        """The git backends' repositories that the run can write, each with its read-only folders."""

    def _layer_at(self, path: str) -> Layer:
        while path not in self._layers:
            path = os.path.dirname(path)
        return self._layers[path]

    def shows(self, path: str) -> bool:
        return self._layer_at(path) in (Layer.READ_ONLY, Layer.WRITABLE)

    def can_write(self, path: str) -> bool:
        return self._layer_at(path) is Layer.WRITABLE

    def lets_through(self, path: str) -> bool:
        """Whether the user has asked for `path`, which would be hidden. To write above it is not to ask."""
        return path in self.given or any(is_within(path, read) for read in self.reads)

    def show_only(self, folder: str, names: Iterable[str]) -> None:
        """Show `folder` with just these of its entries, read-only."""
        self._guard(folder, Layer.EMPTY)
        for path in (f"{folder}/{name}" for name in names):
            self._layers.setdefault(path, Layer.LINK if os.path.islink(path) else Layer.READ_ONLY)

    def show_instead(self, file: str, content: bytes) -> None:
        self.copies[file] = content
        self._guarded.append(file)

    def substitute(self, path: str, source: str) -> None:
        """Let the run write `source` at `path`. No run may be able to replace `source`."""
        self._guard(path, Layer.SUBSTITUTED)
        self._sources[path] = source

    def show_within_substitute(self, path: str) -> None:
        self._layers.setdefault(path, Layer.READ_ONLY)

    def mount_points_in(self, folder: str) -> list[str]:
        return [path for path in self._layers if path != folder and is_within(path, folder)]

    def guarded_paths(self) -> dict[str, bool]:
        """For each path of the host's that a mount guards, whether it is hidden."""
        paths = (path for path in self._guarded if self.shows(os.path.dirname(path)))
        kinds = {path: Layer.MASKED if path in self.copies else self._layers[path] for path in paths}
        return {
            path: kind is not Layer.READ_ONLY for path, kind in kinds.items() if kind is not Layer.SUBSTITUTED
        }

    def freeze(self, *, but: str) -> None:
        """Make all that was writable on the host read-only, except for one path."""
        for path, layer in self._layers.items():
            if layer is Layer.WRITABLE and path != but:
                self._layers[path] = Layer.READ_ONLY

    def make_writable(self, path: str) -> None:
        """Call this before anything is hidden."""
        self._layers[path] = Layer.WRITABLE

    def _guard(self, path: str, layer: Layer) -> None:
        self._layers[path] = layer
        self._guarded.append(path)

    def keep_readable(self, paths: Iterable[str]) -> None:
        """Show the paths read-only, even inside a hidden or a writable folder."""
        for path in sorted(map(os.path.realpath, paths)):
            if os.path.exists(path) and self._layer_at(path) is not Layer.READ_ONLY:
                self._guard(path, Layer.READ_ONLY)

    def masks_socket(self, path: str) -> bool:
        """A read-only mount does not stop a connection. `--write` lets one through."""
        return self.shows(path) and not any(is_within(path, allowed) for allowed in self.writes)

    def _guard_repository(self, repo: str, memory_folders: Sequence[str]) -> None:
        """Hide a repository's memory. A run that works there gets it read-only, or git would miss it."""
        if not any(overlap(repo, path) for path in self.given):
            self._hide_folders(memory_folders)
            return
        self._refuse_start_within(memory_folders)
        for folder in sorted([*(f"{repo}/{name}" for name in AGENT_SETTINGS_FOLDERS), *memory_folders]):
            self._refuse_replaceable_links(folder)
            if self._layer_at(folder) is Layer.WRITABLE and not os.path.lexists(folder):
                os.makedirs(folder, exist_ok=True)  # Or the run could make it. Git ignores an empty folder.
            self.keep_readable([folder])
            if self.can_write(repo):
                self.repositories.setdefault(repo, []).append(folder)

    def _refuse_start_within(self, folders: Sequence[str]) -> None:
        for folder, path in itertools.product(folders, self.given):
            if is_within(path, folder):
                raise UsageError(
                    f"{path} lies in {folder}, which a run must not see. Start from another folder;"
                    f" the run finds its slots under {SANDBOX_SLOTS}."
                )

    def _hide_folders(self, folders: Sequence[str]) -> None:
        self._refuse_start_within(folders)
        for folder in map(os.path.realpath, folders):
            if self.shows(folder) and os.path.isdir(folder):
                self._guard(folder, Layer.EMPTY)

    def hide(self, hidden: HiddenPaths, mounts: Sequence[str], home_as_named: str) -> None:
        """Hide all that is slotfs's own. `mounts` are where the store's tree, or a part of it, is mounted."""
        for repo, folders in hidden.secrets.repositories:
            self._guard_repository(repo, folders)
        self._hide_folders([hidden.home, *mounts, *hidden.secrets.folders])
        self.hide_paths(hidden.secrets.files)
        self._hide_config(hidden)
        self._guard_packets(hidden.packets, os.path.realpath(hidden.config))
        for path in (home_as_named, hidden.config, *hidden.config_files):
            self._refuse_replaceable_links(path)

    def _guard_packets(self, folders: Sequence[str], config: str) -> None:
        """Hide the packets' folders. Those in the project that the run works in stay, read-only."""
        top = os.path.dirname(config) if os.path.isfile(config) else config
        projects = self._work_trees + ([top] if any(is_within(path, top) for path in self.given) else [])
        for folder in sorted(filter(os.path.isdir, folders)):
            if self.shows(folder) and folder not in self.writes:
                is_near = any(is_within(folder, project) for project in projects)
                self._guard(folder, Layer.READ_ONLY if is_near else Layer.EMPTY)

    def hide_paths(self, paths: Iterable[str]) -> None:
        """Hide files or folders. A path inside one stays if the run was given it by name."""
        for as_named in filter(os.path.exists, paths):
            path = os.path.realpath(as_named)
            if path in (*self.given, "/"):
                raise UsageError(
                    f"The run needs {path}, which is to be hidden. Hide less, or start elsewhere."
                )
            if self.shows(path):
                self._guard(path, Layer.EMPTY if os.path.isdir(path) else Layer.MASKED)
            self._refuse_replaceable_links(as_named)

    def _hide_config(self, hidden: HiddenPaths) -> None:
        root = os.path.realpath(hidden.config)
        files = [os.path.realpath(file) for file in hidden.config_files if os.path.exists(file)]
        if os.path.isdir(root) and root not in self.given and self.shows(root):
            if self._belongs_to_project(root):
                self._guard(root, Layer.READ_ONLY)
            else:
                self._show_all_but(root, [root + file[len(hidden.config) :] for file in hidden.config_files])
        for file in filter(self.shows, files):
            in_project = root == self.workdir or os.path.dirname(file) == self.workdir
            readable = is_within(file, self.workdir) and (in_project or self._belongs_to_project(file))
            self._guard(file, Layer.READ_ONLY if readable and not hidden.secrets.in_config else Layer.MASKED)
        self.keep_readable(text for text in hidden.config_texts if self.shows(os.path.realpath(text)))

    def _belongs_to_project(self, path: str) -> bool:
        """Whether git, run in the working folder, would miss it."""
        return is_within(path, self.workdir) and bool(self._work_trees)

    def _show_all_but(self, folder: str, files: Sequence[str]) -> None:
        """Rebuild `folder` without `files`: a mask on a file would fall off when an editor replaces it."""
        self._guard(folder, Layer.EMPTY)
        for entry in os.scandir(folder):
            if entry.path in files or entry.path in self._layers:
                continue
            if any(is_within(file, entry.path) for file in files):
                self._show_all_but(entry.path, files)
            else:
                self._layers[entry.path] = Layer.LINK if entry.is_symlink() else Layer.READ_ONLY

    def _refuse_replaceable_links(self, as_named: str) -> None:
        for step in steps(as_named):
            if os.path.islink(step) and self._layer_at(step) is Layer.WRITABLE:
                raise UsageError(
                    f"The run could replace the symlink {step}, and so swap {as_named}."
                    " Start from a folder that does not hold that link, or name the real path."
                )

    def arguments(self, extra: Sequence[str] = (), masked: Iterable[str] = ()) -> list[str]:
        """bubblewrap's arguments. `extra` mounts may lie in an empty folder. The root is left writable."""
        layers = self._layers | dict.fromkeys(masked, Layer.MASKED)
        # A mount point cannot be renamed, so each writable folder on the way to a guarded path becomes one.
        for path in self._guarded:
            while (path := os.path.dirname(path)) != "/":
                if self._layer_at(path) is Layer.WRITABLE:
                    layers.setdefault(path, Layer.WRITABLE)
        top = layers.pop("/")
        for entry in os.scandir("/"):
            if entry.path not in _REPLACED:
                layers.setdefault(entry.path, Layer.LINK if entry.is_symlink() else top)
        arguments = ["--proc", "/proc", "--dev", "/dev"]
        for path in sorted(layers):
            arguments += _mount(path, layers[path], self._sources.get(path, path))
        arguments += [word for path in self.devices for word in ("--dev-bind", path, path)]
        return [*arguments, *extra] + [
            word for path in layers if layers[path] is Layer.EMPTY for word in ("--remount-ro", path)
        ]


def _mount(path: str, layer: Layer, source: str) -> list[str]:
    match layer:
        case Layer.READ_ONLY:
            return ["--ro-bind-try", path, path]
        case Layer.WRITABLE | Layer.SUBSTITUTED:
            return ["--bind", source, path]
        case Layer.PRIVATE:
            return ["--perms", "1777", "--tmpfs", path]
        case Layer.EMPTY:
            return ["--tmpfs", path]
        case Layer.MASKED:
            return ["--ro-bind", os.devnull, path]
        case Layer.LINK:
            return ["--symlink", os.readlink(path), path]

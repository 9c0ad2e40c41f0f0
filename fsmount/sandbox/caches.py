"""Pointing package managers at the mission's own caches, since the host's are read-only in a run."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from backends.anchor import Anchor
from backends.unreadable import suppress_unreadable
from fsmount.host.paths import holds_home
from fsmount.sandbox.view import View
from policy.names import is_within

_SANDBOX_CACHE = "/run/slotfs/cache"

# Each variable, with its folder in the mission's cache and the tool's usual one on the host.
_CACHES = {
    "npm_config_cache": ("npm", "~/.npm"),
    "npm_package_config_node_gyp_devdir": ("node-gyp", "{cache}/node-gyp"),
    "PIP_CACHE_DIR": ("pip", "{cache}/pip"),
    "UV_CACHE_DIR": ("uv", "{cache}/uv"),
    "UV_TOOL_DIR": ("uv-tools", "~/.local/share/uv/tools"),  # uvx takes a lock there.
    "CARGO_HOME": ("cargo", "~/.cargo"),
    "GOCACHE": ("go-build", "{cache}/go-build"),
    "GOPATH": ("go", "~/go"),
    "GOMODCACHE": ("go/pkg/mod", "{gopath}/pkg/mod"),
}
_CARGO_SETTINGS = ("config", "config.toml", "credentials", "credentials.toml")
# Where cargo and go keep downloads. They can build from these without a network.
_DOWNLOADS = (
    ("CARGO_HOME", "registry/cache"),
    ("CARGO_HOME", "registry/index"),
    ("GOMODCACHE", "cache/download"),
)


def cache_binds(
    view: View, cache: str, environment: dict[str, str], *, is_new: bool, offline: bool
) -> list[str]:
    """Returns arguments for bubblewrap, and points the `environment` at the mission's `cache`."""
    # A run that starts in the home folder could write the host's caches, but is not sent there.
    redirected = _host_caches(environment, view.writes if holds_home(view.workdir) else view.given)
    _link_host_files(cache, redirected, is_new=is_new, offline=offline)
    variables = {name: f"{_SANDBOX_CACHE}/{_CACHES[name][0]}" for name in redirected}
    if "GOPATH" in variables:  # go writes in the first folder, and reads them all.
        variables["GOPATH"] += f":{environment.get('GOPATH') or redirected['GOPATH']}"
    for name in redirected:
        environment.pop(name.upper(), None)  # npm reads its variables in either case.
    environment |= variables
    if "UV_CACHE_DIR" in variables:
        environment.setdefault("UV_LINK_MODE", "copy")  # Hard links cannot cross mounts, and uv would warn.
    return ["--bind", cache, _SANDBOX_CACHE]


def _host_caches(environment: Mapping[str, str], given: Sequence[str]) -> dict[str, str]:
    """The host's folder for each cache variable, except for those in a folder that is `given` to the run."""
    environment = _go_settings(environment) | dict(environment)
    places = {
        "cache": environment.get("XDG_CACHE_HOME") or "~/.cache",
        "gopath": environment.get("GOPATH", "").partition(":")[0] or "~/go",
    }
    folders = {
        name: environment.get(name) or environment.get(name.upper()) or usual.format(**places)
        for name, (_, usual) in _CACHES.items()
    }
    real = {name: os.path.realpath(os.path.expanduser(folder)) for name, folder in folders.items()}
    return {name: path for name, path in real.items() if not any(is_within(path, top) for top in given)}


def _go_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """What `go env -w` has saved."""
    file = environment.get("GOENV") or f"{environment.get('XDG_CONFIG_HOME') or '~/.config'}/go/env"
    file = os.path.expanduser(file)
    with suppress_unreadable(), open(file, errors="surrogateescape") as lines:
        return {name: value for name, _, value in (line.strip().partition("=") for line in lines)}
    return {}


def _link_host_files(cache: str, redirected: Mapping[str, str], *, is_new: bool, offline: bool) -> None:
    """Keep within the tools' reach what they could read on the host: cargo's settings, and downloads.

    With a network they fetch what they lack, so only an `offline` run waits for all of it to be linked.
    Earlier runs have written in `cache`, so no link in it is followed. It is a cache: no failure stops a run.
    """
    with contextlib.closing(Anchor(cache)) as anchor:
        if cargo := redirected.get("CARGO_HOME"):
            _link(anchor, "cargo", cargo, list(_CARGO_SETTINGS))
            _link(anchor, "cargo/bin", f"{cargo}/bin", glob.glob("cargo-*", root_dir=f"{cargo}/bin"))
        for name, inner in _DOWNLOADS if is_new or offline else ():
            if name in redirected:
                for folder, files in _files_below(f"{redirected[name]}/{inner}"):
                    _link(anchor, _CACHES[name][0] + folder[len(redirected[name]) :], folder, files)
        if offline and (npm := redirected.get("npm_config_cache")):
            with contextlib.suppress(OSError):
                _link_npm(anchor, npm)


def _link_npm(anchor: Anchor, host: str) -> None:
    """Link npm's contents and copy its index, which it appends to. It is large, so only after a change."""
    stamp = f"host-{os.stat(f'{host}/_cacache/tmp').st_mtime_ns}"
    if stamp not in anchor.subfolders("npm/linked"):
        for folder, files in _files_below(f"{host}/_cacache/content-v2"):
            _link(anchor, "npm" + folder[len(host) :], folder, files)
        for folder, files in _files_below(f"{host}/_cacache/index-v5"):
            for name in files:
                anchor.write_new("npm" + folder[len(host) :], name, Path(folder, name).read_bytes())
        with anchor.folder(f"npm/linked/{stamp}", create=True):
            pass


def _files_below(top: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files, except the files that a package manager rewrites or locks."""
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = set(subfolders) - {".git"}
        yield folder, [name for name in files if name != "list" and not name.endswith(".lock")]


def _link(anchor: Anchor, folder: str, source: str, names: list[str]) -> None:
    """Link the `names` in `source` into `folder`, and drop links to files that the host no longer has."""
    with contextlib.suppress(OSError), anchor.folder(folder, create=True) as parent:
        present = set(anchor.names(folder))
        for name in present:
            with contextlib.suppress(OSError):  # It is no link.
                target = os.readlink(name, dir_fd=parent)
                if target == f"{source}/{name}" and not os.path.exists(target):
                    os.unlink(name, dir_fd=parent)
        for name in set(names) - present:
            if os.path.exists(f"{source}/{name}"):
                os.symlink(f"{source}/{name}", name, dir_fd=parent)

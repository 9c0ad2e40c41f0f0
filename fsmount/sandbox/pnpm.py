"""Giving pnpm the mission's own store, at the path of the host's.

pnpm notes its store's path in node_modules, and refuses to work there with another.
"""

import contextlib
import glob
import os
import re
import shutil
from pathlib import Path

from fsmount.host.worktrees import ancestors
from fsmount.sandbox.view import View

_NOTED_STORE = re.compile(r"""^ *"?storeDir"?: ["']?(/.*)/(v\d+)["']?,?$""", re.M)


def pnpm_binds(view: View, own: str, environment: dict[str, str]) -> list[str]:
    """Returns arguments for bubblewrap, and adds to the `environment`. No run may write in `own` itself."""
    noted = _noted_store()
    if not noted and not shutil.which("pnpm", path=environment.get("PATH")):
        return []
    data, cache = (
        environment.get(f"XDG_{kind}_HOME") or os.path.expanduser(usual)
        for kind, usual in (("DATA", "~/.local/share"), ("CACHE", "~/.cache"))
    )
    home = environment.get("PNPM_HOME") or f"{data}/pnpm"
    # pnpm 11 reads the first variable, older ones the second. npm warns of that, so its projects lack it.
    names = [
        "pnpm_config_store_dir",
        *([] if os.path.exists("package-lock.json") else ["npm_config_store_dir"]),
    ]
    store = noted or os.path.expanduser(next(filter(None, map(environment.get, names)), f"{home}/store"))
    environment |= dict.fromkeys(names, store)
    binds = _covering(view, f"{cache}/pnpm", f"{own}/pnpm-cache")
    if covered := _covering(view, store, f"{own}/pnpm-store"):
        binds += covered
        # Packages that were installed with -g live in `links`, pnpm itself among them.
        for links in glob.glob("v*/links", root_dir=store):
            if os.path.realpath(f"{own}/pnpm-store/{links}") == f"{os.path.realpath(own)}/pnpm-store/{links}":
                binds += ["--ro-bind", *[f"{os.path.realpath(store)}/{links}"] * 2]
        environment.setdefault("pnpm_config_enable_global_virtual_store", "false")
    return binds


def _covering(view: View, host: str, own: str) -> list[str]:
    """Arguments that show the folder `own` in place of `host`, unless the run may write that."""
    host = os.path.realpath(host)
    if view.shows(host) and not view.can_write(host):
        with contextlib.suppress(OSError):  # It is a cache: no failure stops a run.
            for folder in (host, own):
                os.makedirs(folder, exist_ok=True)
            return ["--bind", own, host]
    return []


def _noted_store() -> str | None:
    """The store that the nearest node_modules names. A run can write that note, so it is checked."""
    for file in (Path(folder, "node_modules/.modules.yaml") for folder in ancestors(os.getcwd())):
        with contextlib.suppress(OSError):  # Then pnpm's usual store is taken.
            if file.is_file() and (found := _NOTED_STORE.search(file.read_text(errors="replace"))):
                return found[1] if os.path.isdir(f"{found[1]}/{found[2]}/files") else None
    return None

"""Letting git change its settings in a run that cannot write the repository's config.

The run sees a copy of the config, which our wrapper of git keeps up to date. Afterwards the real config
takes the harmless changes from that copy, such as a branch's upstream.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from fsmount.sandbox.checkouts import script, write_program
from fsmount.sandbox.git_config import entries, save_harmless
from policy.errors import SlotfsError


def login_profile(place: str) -> dict[str, bytes]:
    """A copy of /etc/profile that keeps the wrapper on the PATH. Agent programs start login shells."""
    with contextlib.suppress(OSError):
        profile = Path("/etc/profile").resolve()
        return {str(profile): profile.read_bytes() + f"\nPATH={place}/bin:$PATH\n".encode()}
    return {}


@contextlib.contextmanager
def wrapped_git(
    common_dir: str,
    files: str,
    place: str,
    environment: dict[str, str],
    notify: Callable[[str], None],
    *,
    is_open: bool,
) -> Iterator[list[str]]:
    """Yields arguments for bubblewrap. The run has `files` at `place`. Adds to the `environment`.

    A config that `is_open` to the run needs no copy.
    """
    git, bash = (shutil.which(name, path=environment["PATH"]) for name in ("git", "bash"))
    config, copy = Path(common_dir, "config").resolve(), Path(files, "config")
    before = Path(files, "config.before")
    if not git or not bash or not config.is_file():
        yield []
        return
    for file in (before, copy):
        shutil.copyfile(config, file)
    wrapper = script(
        "git_wrapper.sh", git=os.path.abspath(git), place=place, common="" if is_open else common_dir
    )
    write_program(Path(files, "bin/git"), f"#!{bash} -p\n{wrapper}")  # With -p, bash reads no $BASH_ENV.
    environment["PATH"] = f"{place}/bin:{environment['PATH']}"
    yield [] if is_open else ["--bind", str(copy), f"{place}/config", "--ro-bind", str(copy), str(config)]
    if not filecmp.cmp(before, copy, shallow=False):
        try:
            old, new = dict(entries(before)), dict(entries(copy))
            if dropped := save_harmless(config, Path(files, "draft"), old, new):
                notify(f"These git settings ended with the run: {', '.join(dropped)}. Set them if you want.")
        except (OSError, SlotfsError) as error:
            notify(f"The run's git settings, such as upstreams, were not saved. Set them again. {error}")

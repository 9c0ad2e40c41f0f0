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

from fsmount.sandbox.checkouts import GIT_PLACE, script, write_program
from fsmount.sandbox.git_config import save_harmless, settings_in
from fsmount.sandbox.view import View
from policy.errors import SlotfsError


def login_profile() -> dict[str, bytes]:
    """A copy of /etc/profile that keeps the wrapper on the PATH. Agent programs start login shells."""
    with contextlib.suppress(OSError):
        profile = Path("/etc/profile").resolve()
        return {str(profile): profile.read_bytes() + f"\nPATH={GIT_PLACE}/bin:$PATH\n".encode()}
    return {}


@contextlib.contextmanager
def wrapped_git(
    view: View, common_dir: str, files: str, environment: dict[str, str], notify: Callable[[str], None]
) -> Iterator[list[str]]:
    """Yields arguments for bubblewrap. The run has `files` at GIT_PLACE. Adds to the `environment`."""
    git, bash = (shutil.which(name, path=environment["PATH"]) for name in ("git", "bash"))
    config, copy = Path(common_dir, "config").resolve(), Path(files, "config")
    before = Path(files, "config.before")
    if not (git and bash and view.shows(str(config)) and config.is_file()):
        yield []
        return
    is_open = view.can_write(str(config))  # Then the run needs no copy.
    for file in (before, copy):
        shutil.copyfile(config, file)
    wrapper = script(
        "git_wrapper.sh", git=os.path.abspath(git), place=GIT_PLACE, common="" if is_open else common_dir
    )
    write_program(Path(files, "bin/git"), f"#!{bash} -p\n{wrapper}")  # With -p, bash reads no $BASH_ENV.
    environment["PATH"] = f"{GIT_PLACE}/bin:{environment['PATH']}"
    yield [] if is_open else ["--bind", str(copy), f"{GIT_PLACE}/config", "--ro-bind", str(copy), str(config)]
    if not filecmp.cmp(before, copy, shallow=False):
        try:
            old, new = settings_in(before), settings_in(copy)
            if dropped := save_harmless(config, Path(files, "draft"), old, new):
                notify(f"These git settings ended with the run: {', '.join(dropped)}. Set them if you want.")
        except (OSError, SlotfsError) as error:
            notify(f"The run's git settings, such as upstreams, were not saved. Set them again. {error}")

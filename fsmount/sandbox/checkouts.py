"""Making a checkout in a run fail whole, where it would have to change a memory's read-only folders.

Git only warns of a file that it cannot remove, and has no hook before a checkout. So one after it goes back.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from backends.git.repository import GitError, Repository

_PLACE = "/run/slotfs-git"
_POST_CHECKOUT = """\
#!/bin/sh
has() {{ [ -e "$(git rev-parse --git-path "$1")" ]; }}
plain() {{ git --literal-pathspecs -c core.hooksPath=/dev/null "$@"; }}
if [ "$3" = 1 ] && [ "$(git rev-parse --show-toplevel)" = {top} ] && git cat-file -e "$1" 2>/dev/null &&
    ! plain diff --quiet "$1" "$2" -- {folders} && ! has rebase-merge && ! has rebase-apply; then
    plain reset --quiet "$1" -- {folders} && plain checkout --quiet - &&
        echo "slotfs: The checkout was taken back: it would change memory or skills, which a run cannot." \\
            "Use git worktree add, or ask the owner to switch." >&2
    exit 1
fi
[ -x {own} ] || exit 0
exec {own} "$@"
"""


def guard_checkouts(
    repositories: Mapping[str, Sequence[str]], files: str, environment: dict[str, str]
) -> list[str]:
    """`repositories` has the read-only folders of each, and `files` is a private folder.

    Adds to the `environment`, and returns arguments for bubblewrap.
    """
    settings = []
    for number, (top, folders) in enumerate(repositories.items()):
        try:
            git_dir, hooks = _places_in(top)
        except GitError:
            continue
        _write_hooks(Path(files, str(number)), top, folders, hooks)
        Path(files, f"{number}.config").write_text(f"[core]\nhooksPath = {_PLACE}/{number}\n")
        settings.append(f"{_quoted(f'includeIf.gitdir:{git_dir}.path')}='{_PLACE}/{number}.config'")
    # Not GIT_CONFIG_KEY_n: agent programs drop variables with KEY in their names, and git then fails.
    inherited = environment.get("GIT_CONFIG_PARAMETERS")
    environment["GIT_CONFIG_PARAMETERS"] = " ".join(filter(None, [inherited, *settings]))
    return ["--ro-bind", files, _PLACE]


def _places_in(top: str) -> tuple[str, str]:
    repository = Repository(top)
    hooks = repository.git("rev-parse", "--git-path", "hooks", hooks=True)
    return repository.git("rev-parse", "--absolute-git-dir"), os.path.join(top, hooks)


def _write_hooks(folder: Path, top: str, folders: Sequence[str], own_hooks: str) -> None:
    """The repository's own go on working."""
    names = os.listdir(own_hooks) if os.path.isdir(own_hooks) else []
    scripts = {
        name: f'#!/bin/sh\nexec {shlex.quote(f"{own_hooks}/{name}")} "$@"\n'
        for name in names
        if os.access(f"{own_hooks}/{name}", os.X_OK)
    }
    scripts["post-checkout"] = _POST_CHECKOUT.format(
        top=shlex.quote(top),
        folders=shlex.join(os.path.relpath(path, top) for path in folders),
        own=shlex.quote(f"{own_hooks}/post-checkout"),
    )
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_bytes(os.fsencode(script))
        (folder / name).chmod(0o755)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"

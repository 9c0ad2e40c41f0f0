"""What slotfs adds to the user's clone: a starter `lessons.md`, and a merge driver for the notes."""

import contextlib
import os
import re
import shlex
import sys
from pathlib import Path

from backends.anchor import Anchor, append_all, closing
from backends.git.repository import GitError, Repository
from backends.git.source import GitSource
from policy.names import LESSONS_FILE, MEMORY_FILE
from policy.notes.templates import LESSONS_TEMPLATE

_STARTER = LESSONS_TEMPLATE.encode()
# Once slotfs has been uninstalled, git merges as it would any text.
_PYTHON = shlex.quote(sys.executable).replace("%", "%%")
_DRIVER = f"{_PYTHON} -P -m backends.git.merge_driver %O %A %B %P || git merge-file %A %O %B"


def update_starter(source: GitSource) -> None:
    """Keep a starter only while no branch has the file: git refuses to pull over an untracked one."""
    with contextlib.suppress(GitError), contextlib.closing(Anchor(source.repo)) as anchor:
        if os.path.lexists(f"{source.path}/{LESSONS_FILE}"):
            remove_unused_starter(source)
        elif not _is_on_a_branch(source):
            anchor.write_new(source.dir, LESSONS_FILE, _STARTER)


def remove_unused_starter(source: GitSource) -> bool:
    """Remove the starter if a branch has the file and nobody has changed or added it. True if it did."""
    # After any failure, the file stays.
    with contextlib.suppress(OSError), contextlib.closing(Anchor(source.repo)) as anchor:
        is_untouched = anchor.read(source.dir, LESSONS_FILE, len(_STARTER) + 1) == _STARTER
        if is_untouched and is_untracked(source) and _is_on_a_branch(source):
            with anchor.folder(source.dir) as folder:
                os.unlink(LESSONS_FILE, dir_fd=folder)
            return True
    return False


def is_untracked(source: GitSource) -> bool:
    return bool(Repository(source.repo).git("ls-files", "--others", "--", source.in_repo(LESSONS_FILE)))


def _is_on_a_branch(source: GitSource) -> bool:
    repository, path = Repository(source.repo), source.in_repo(LESSONS_FILE)
    objects = "".join(f"{commit}:{path}\n" for commit in set(repository.refs().values()))
    return "found" in repository.git("cat-file", "--batch-check=found", feed=objects).split("\n")


def install_merge_driver(source: GitSource) -> None:
    """Have git merge the notes by lines, unless they have a `merge` attribute other than `union`.

    Git's union brings back a line that one side has taken out, if the other has added one beside it.
    Not in a `.gitattributes`: two people would each have an untracked one, which git refuses to pull over.
    """
    repository = Repository(source.repo)
    paths = [source.in_repo(name) for name in (MEMORY_FILE, LESSONS_FILE)]
    with contextlib.suppress(GitError, OSError):  # Without it, merges only conflict more often.
        if repository.git("config", "--default", "", "merge.slotfs.driver") != _DRIVER:
            repository.git("config", "--local", "--replace-all", "merge.slotfs.driver", _DRIVER)
        settings = repository.git("check-attr", "-z", "merge", "--", *paths).split("\0")[2::3]
        unset = [path for path, now in zip(paths, settings, strict=True) if now in ("unspecified", "union")]
        if unset:
            file = Path(source.repo, repository.git("rev-parse", "--git-path", "info/attributes"))
            file.parent.mkdir(exist_ok=True)
            lines = "".join(f"/{_as_pattern(path)} merge=slotfs\n" for path in unset)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with closing(os.open(file, flags, 0o644)) as out:
                append_all(out, os.fsencode(f"\n# Added by slotfs\n{lines}"))


def _as_pattern(path: str) -> str:
    return re.sub(r"\s", "?", re.sub(r"[*?\[\\]", r"\\\g<0>", path))

"""The starter `lessons.md` of a repository.

Git refuses to pull or check out a file over an untracked one. So the starter is there only as long as no
branch has the file.
"""

import contextlib
import os

from backends.anchor import Anchor
from backends.git.repository import GitError, Repository
from backends.git.source import GitSource
from policy.names import LESSONS_FILE
from policy.notes.templates import LESSONS_TEMPLATE

_STARTER = LESSONS_TEMPLATE.encode()


def update_starter(source: GitSource) -> None:
    with contextlib.suppress(GitError), contextlib.closing(Anchor(source.repo)) as anchor:
        if os.path.lexists(f"{source.path}/{LESSONS_FILE}"):
            remove_unused_starter(source)
        elif not _is_on_a_branch(source):
            anchor.write_new(source.dir, LESSONS_FILE, _STARTER)


def remove_unused_starter(source: GitSource) -> bool:
    """Remove the starter if a branch has the file and nobody has changed or added it. True if it did."""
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
    return Repository(source.repo).any_branch_has(source.in_repo(LESSONS_FILE))

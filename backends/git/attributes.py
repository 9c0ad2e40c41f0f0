"""Having git keep both sides' lines where two people have added to the end of one note."""

import contextlib
import os
import re
from pathlib import Path

from backends.git.repository import GitError, Repository
from backends.git.source import GitSource
from policy.names import LESSONS_FILE, MEMORY_FILE


def merge_by_union(source: GitSource) -> None:
    """Set `merge=union` in this clone's own attributes, for the notes that have no `merge` attribute.

    Not in a `.gitattributes`: two people would each have an untracked one, which git refuses to pull over.
    """
    repository = Repository(source.repo)
    paths = [source.in_repo(name) for name in (MEMORY_FILE, LESSONS_FILE)]
    with contextlib.suppress(GitError, OSError):
        settings = repository.git("check-attr", "-z", "merge", "--", *paths).split("\0")[2::3]
        unset = [path for path, setting in zip(paths, settings, strict=True) if setting == "unspecified"]
        if unset:
            file = Path(source.repo, repository.git("rev-parse", "--git-path", "info/attributes"))
            file.parent.mkdir(exist_ok=True)
            lines = "".join(f"/{_pattern(path)} merge=union\n" for path in unset)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(file, flags, 0o644), "wb") as out:
                out.write(os.fsencode(f"\n# Added by slotfs\n{lines}"))


def _pattern(path: str) -> str:
    return re.sub(r"\s", "?", re.sub(r"[*?\[\\]", r"\\\g<0>", path))

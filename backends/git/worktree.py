"""A slot that is a folder of a repository's work tree."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence

import trio

from backends.anchor import Cursor
from backends.directory import DirectoryBackend
from backends.git.clone_files import install_merge_driver, update_starter
from backends.git.guarded_file import GuardedFile
from backends.git.source import GitSource
from backends.interface import Attached, Commit, OpenSource, Stat
from backends.resources import Resources
from backends.unreadable import suppress_unreadable
from policy.callers import Author
from policy.edits import Edit
from policy.names import SKILLS_FOLDER, is_within
from policy.notes.screening import LARGEST_SCANNED
from policy.notes.withholding import refuse_secret
from policy.slots import SlotSpec


class GitBackend(DirectoryBackend):
    """The repository's skills appear as `skills/`, unless the folder has its own."""

    tops = ("", SKILLS_FOLDER)

    def __init__(self, spec: SlotSpec, source: GitSource, resources: Resources) -> None:
        # No folder descriptor is cached, since git replaces folders at any time.
        super().__init__(spec, resources, resources.uncached_root, source.path.lstrip("/"))
        self._source = source
        self._skills = source.skills_path.lstrip("/")

    async def prepare(self) -> None:
        for work in (update_starter, install_merge_driver):
            await trio.to_thread.run_sync(work, self._source)

    def _full(self, path: str) -> str:
        if is_within(path, SKILLS_FOLDER) and not os.path.lexists(f"/{self._root}/{SKILLS_FOLDER}"):
            return self._skills + path.removeprefix(SKILLS_FOLDER)
        return super()._full(path)

    def _at(self, path: str) -> tuple[int, str]:
        if "/" not in path:
            self._ensure_folder(self._root)
        folder, _, name = self._full(path).rpartition("/")
        return self._anchor.borrow(folder), name

    def _ensure_folder(self, folder: str) -> None:
        """Create a folder that the present branch lacks. Git takes no notice of an empty one."""
        if not os.path.lexists(f"/{folder}") and os.path.lexists(f"{self._source.repo}/.git"):
            with self._anchor.folder(folder, create=True):
                pass

    def _skills_entry(self) -> list[tuple[str, Stat]]:
        if self._full(SKILLS_FOLDER) == self._skills != f"{self._root}/{SKILLS_FOLDER}":
            folder, _, name = self._skills.rpartition("/")
            with suppress_unreadable(), self._anchor.folder(folder) as parent:
                return [(SKILLS_FOLDER, os.stat(name, dir_fd=parent, follow_symlinks=False))]
        return []

    async def names(self, folder: str) -> list[str]:
        if folder:
            return await super().names(folder)
        self._ensure_folder(self._root)
        return await super().names("") + [name for name, _ in self._skills_entry()]

    def _entries(self, cursor: Cursor, folder: str) -> list[tuple[str, Stat]]:
        return super()._entries(cursor, folder) + ([] if folder else self._skills_entry())

    async def hold(self, path: str) -> GuardedFile:
        return GuardedFile(await super().hold(path), self, path)

    async def open(self, path: str, access: int) -> GuardedFile:
        return GuardedFile(await super().open(path, access), self, path, access)

    async def create(self, path: str, mode: int, author: Author, *, exclusive: bool) -> GuardedFile:
        self._refuse_secret_name(path)
        return GuardedFile(await super().create(path, mode, author, exclusive=exclusive), self, path)

    @contextlib.asynccontextmanager
    async def staged(
        self, edits: Sequence[Edit], author: Author, open_source: OpenSource | None, attached: Attached
    ) -> AsyncIterator[Commit]:
        for path, old, new, source in edits:
            if new and not old:
                self._refuse_secret_name(path)
            text, known = (new and new.data) or b"", (old and old.data) or b""
            if source and open_source:
                with contextlib.closing(await open_source(source)) as original:
                    text = await original.read(0, min((await original.stat()).st_size, LARGEST_SCANNED))
            with contextlib.suppress(OSError):
                known = (await self.peek(path, 0, LARGEST_SCANNED))[1] if text else b""
            await trio.to_thread.run_sync(refuse_secret, path, text, self.spec.rules, known)
        async with super().staged(edits, author, open_source, attached) as commit:
            yield commit

    def _refuse_secret_name(self, path: str, target: str = "") -> None:
        refuse_secret(path, os.fsencode(f"{os.path.basename(path)}\n{target}"), self.spec.rules)

    def _make_way_for(self, path: str) -> None:
        self._refuse_secret_name(path)
        if path == SKILLS_FOLDER:
            self._ensure_folder(self._skills.rpartition("/")[0])

    async def mkdir(self, path: str, mode: int, author: Author) -> None:
        self._make_way_for(path)
        await super().mkdir(path, mode, author)

    async def mknod(self, path: str, mode: int, author: Author) -> None:
        self._refuse_secret_name(path)
        await super().mknod(path, mode, author)

    async def symlink(self, path: str, target: str, author: Author) -> None:
        self._refuse_secret_name(path, target)
        await super().symlink(path, target, author)

    async def link(self, existing: str, path: str) -> None:
        self._refuse_secret_name(path)
        await super().link(existing, path)

    async def rename(
        self, old: str, new: str, flags: int, expected: Stat | None, author: Author, *, folders: bool
    ) -> None:
        self._make_way_for(new)
        await super().rename(old, new, flags, expected, author, folders=folders)

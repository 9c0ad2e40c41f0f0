"""The store's own bare repository for one remote. It holds only copies, and can be deleted at any time."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import signal
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import trio

from backends.git.additions import LOG_OF_ADDITIONS
from backends.git.repository import GitError, Repository, add_settings, setting
from policy.branches import LARGEST_FILE, PREFIX, without_password
from policy.edits import Kind, State
from policy.text import one_line

_SHA1_DIGITS = 40
_SUBMODULE = 0o160000
_OUTGOING = "refs/outgoing"
_LISTING_SECONDS, _WORKING_SECONDS = 15, 600
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.ignoreCase": "false",
    "credential.interactive": "false",
    "gc.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "30",
    "remote.slotfs.fetch": "+refs/heads/*:refs/remotes/slotfs/*",
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(?!SSH|SSL|CONFIG_|PROXY|HTTP|EXEC_PATH|ALLOW_PROTOCOL)")


class Entry(NamedTuple):
    """A file of a commit."""

    name: str
    mode: int
    blob: str

    def state(self, data: bytes | None) -> State:
        """Of a mode, only whether the file can be run counts."""
        if stat.S_ISLNK(self.mode):
            return State(Kind.LINK, 0o777, data)
        return State(Kind.FILE, 0o755 if self.mode & stat.S_IXUSR else 0o644, data)


class Commit(NamedTuple):
    id: str
    parent: str | None
    email: str
    message: str


class NewCommit(NamedTuple):
    time: float
    message: str
    files: Mapping[str, State | None]


class Mirror:
    def __init__(self, folder: Path, access: Callable[[], tuple[Sequence[str], Mapping[str, str]]]) -> None:
        """`access` gives the settings that name the remote `slotfs`, and the owner's variables."""
        self.folder, self._access = folder, access
        self._hooks_off: list[str] | None = None
        self._fetched: set[str] | None = None
        """Commits that are here for sure. None until the repository has been opened."""
        self._hash = "sha1"
        """What names the objects. It has to be the same as the remote's."""

    async def _environment(self) -> dict[str, str]:
        settings, variables = self._access()
        environment = {k: v for k, v in variables.items() if not _OF_ANOTHER_REPOSITORY.match(k)}
        if self._hooks_off is None:
            self._hooks_off = await trio.to_thread.run_sync(Repository("/").config_hooks_off)
        ours = [setting(*one) for one in _SETTINGS.items()]
        add_settings(environment, [*settings, *ours, *self._hooks_off])
        return environment | _NO_PROMPTS | {"GIT_DIR": str(self.folder), "LC_ALL": "C"}

    async def _git(self, *arguments: str, feed: bytes = b"", seconds: float = _WORKING_SECONDS) -> bytes:
        with trio.move_on_after(seconds):
            done = await trio.run_process(
                ["git", *arguments],
                stdin=feed,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                env=await self._environment(),
                cwd="/",
                start_new_session=True,  # So ssh has no terminal to ask at, and ends with git.
                deliver_cancel=_end_group,
            )
            if done.returncode:
                said = without_password(one_line(done.stderr.decode(errors="replace")))[:600].rstrip(".")
                raise GitError(f"`git {arguments[0]}` failed: {said}.")
            return done.stdout
        raise GitError(f"`git {arguments[0]}` got no answer in {seconds} seconds.")

    async def _open(self) -> set[str]:
        if self._fetched is None or not (self.folder / "HEAD").exists():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            for left_by_a_crash in (*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")):
                left_by_a_crash.unlink(missing_ok=True)
            if found := await self._succeeds("rev-parse", "--show-object-format"):
                self._hash = found.decode().strip()
            else:
                await self._git("init", "--quiet", "--bare", "--template=", f"--object-format={self._hash}")
            self._fetched = set()
        return self._fetched

    async def _succeeds(self, *arguments: str) -> bytes | None:
        with contextlib.suppress(GitError):
            return await self._git(*arguments)
        return None

    async def discard(self, *, if_damaged: bool = False) -> None:
        if not if_damaged or await self._succeeds("fsck", "--no-dangling") is None:
            self._fetched = None
            await trio.to_thread.run_sync(shutil.rmtree, self.folder, True)

    async def drop_unsent(self) -> None:
        """The commits whose push has failed, and those that a forced push has taken away."""
        if self.folder.exists():
            await self._git("update-ref", "-d", _OUTGOING)
            await self._git("gc", "--quiet", "--prune=now")

    async def tips(self) -> dict[str, str]:
        """The remote's branches that hold memories, with their commits. It is quicker than a fetch."""
        await self._open()
        listing = await self._git("ls-remote", "--heads", "slotfs", seconds=_LISTING_SECONDS)
        if (theirs := await self._hash_of_remote(listing)) != self._hash:
            await self.discard()
            self._hash = theirs
            await self._open()
        rows = re.findall(rf"^(\w+)\trefs/heads/({PREFIX}.*)", os.fsdecode(listing), re.M)
        return {branch: commit for commit, branch in rows}

    async def _hash_of_remote(self, listing: bytes) -> str:
        """An empty one tells only by refusing a push, which a dry run shows."""
        if listing:
            return "sha1" if listing.index(b"\t") == _SHA1_DIGITS else "sha256"
        try:
            await self._git("push", "--dry-run", "slotfs", f":{_OUTGOING}", seconds=_LISTING_SECONDS)
        except GitError as error:
            if "hash algorithm" in str(error):
                return "sha256" if self._hash == "sha1" else "sha1"
        return self._hash

    def _id_of(self, kind: bytes, data: bytes) -> str:
        return hashlib.new(
            self._hash, b"%b %d\0%b" % (kind, len(data), data), usedforsecurity=False
        ).hexdigest()

    def entry_of(self, name: str, state: State) -> Entry:
        """What a commit would have for it."""
        return Entry(name, _mode_of(state), self._id_of(b"blob", state.data or b""))

    async def fetch(self, tips: Mapping[str, str]) -> None:
        fetched = await self._open()
        if lacking := [branch for branch, commit in tips.items() if commit not in fetched]:
            wanted = (f"+refs/heads/{branch}:refs/remotes/slotfs/{branch}" for branch in lacking)
            await self._git("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "slotfs", *wanted)
            fetched.update(tips.values())

    async def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Only onto the `expected` commit, or it might bring back what a forced push has just removed."""
        lease, plainly = f"--force-with-lease={branch}:{expected or ''}", ("--no-signed", "--no-follow-tags")
        await self._git("push", "--quiet", lease, *plainly, "slotfs", f"{commit}:refs/heads/{branch}")
        (await self._open()).add(commit)

    async def merge_base(self, one: str, other: str) -> str | None:
        """None too if one of them is not here."""
        return (await self._succeeds("merge-base", one, other) or b"").decode().strip() or None

    async def commits(self, since: str | None, tip: str, most: int) -> list[Commit]:
        """The latest, oldest first."""
        form, span = "--format=%x00%H %P%x00%ae%x00%B%x00", (tip, f"^{since}") if since else (tip,)
        log = await self._git("rev-list", "--first-parent", "--reverse", f"-{most}", form, *span, "--")
        rows = re.findall(r"\0(\w+) (\w*)[^\0]*\0([^\0]*)\0([^\0]*)\0", log.decode(errors="replace"))
        return [Commit(commit, parent or None, email, message) for commit, parent, email, message in rows]

    async def changes(
        self, old: str | None, new: str, *names: str
    ) -> list[tuple[Entry | None, Entry | None]]:
        """Each file, or each of these, as it was and as it is. None stands for no commit, and for no file."""
        old = old or self._id_of(b"tree", b"")
        raw = await self._git("diff-tree", "-r", "-z", "--no-renames", old, new, "--", *names)
        rows = re.findall(r":(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]*)\0", os.fsdecode(raw))
        return [(_entry(name, *row[::2]), _entry(name, *row[1::2])) for *row, name in rows]

    async def read(self, entries: Collection[Entry | None]) -> dict[Entry | None, State]:
        """Of what is too large, or no file, without the data."""
        files = {entry for entry in entries if entry}
        blobs = "".join(f"{entry.blob}\n" for entry in files if entry.mode != _SUBMODULE)
        sizes = await self._git("cat-file", "--batch-check", feed=blobs.encode()) if blobs else b""
        if b"missing" in sizes:
            raise GitError(f"{self.folder} lacks a file.")
        rows = re.findall(rb"(\w+) blob (\d+)", sizes)
        small = b"\n".join(blob for blob, size in rows if int(size) <= LARGEST_FILE)
        contents = dict(_blobs(await self._git("cat-file", "--batch", feed=small))) if small else {}
        return {entry: entry.state(contents.get(entry.blob)) for entry in files}

    async def data_of(self, entry: Entry | None) -> bytes:
        """Empty for no file, and for one that is too large."""
        return ((await self.read([entry]))[entry].data or b"") if entry else b""

    async def write(self, parent: str | None, commits: Sequence[NewCommit], committer: str) -> str:
        """Returns the last one's id."""
        stream = await trio.to_thread.run_sync(b"".join, _import_stream(parent, commits, committer))
        return (await self._git("fast-import", "--quiet", "--force", "--done", feed=stream)).decode().strip()

    async def log_of_additions(self) -> bytes:
        """Of the remote's commits."""
        return await self._git(*LOG_OF_ADDITIONS, "--remotes")


async def _end_group(process: trio.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        await trio.sleep(1)
        os.killpg(process.pid, signal.SIGKILL)


def _mode_of(state: State) -> int:
    if state.kind is Kind.LINK:
        return stat.S_IFLNK
    return 0o100755 if state.mode & stat.S_IXUSR else 0o100644


def _entry(name: str, mode: str, blob: str) -> Entry | None:
    return Entry(name, int(mode, 8), blob) if int(mode) else None


def _blobs(batch: bytes) -> Iterator[tuple[str, bytes]]:
    stream = io.BytesIO(batch)
    while header := stream.readline().split():
        yield header[0].decode(), stream.read(int(header[2]) + 1)[:-1]


def _import_stream(parent: str | None, commits: Sequence[NewCommit], committer: str) -> Iterator[bytes]:
    for number, (time, message, files) in enumerate(commits, 1):
        yield os.fsencode(f"commit {_OUTGOING}\nmark :{number}\ncommitter {committer} {int(time)} +0000\n")
        yield _data(message.encode())
        yield f"from {parent}\n".encode() if parent and number == 1 else b""
        for name, state in sorted(files.items(), key=lambda file: file[1] is not None):
            quoted = re.sub(rb'[\0-\x1f"\\]', lambda odd: b"\\%03o" % odd[0][0], os.fsencode(name))
            if state is None:
                yield b'D "%b"\n' % quoted
            else:
                yield b'M %o inline "%b"\n%b' % (_mode_of(state), quoted, _data(state.data or b""))
    yield f"\nget-mark :{len(commits)}\ndone\n".encode()


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)

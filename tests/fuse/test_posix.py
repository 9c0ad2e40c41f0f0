"""Ordinary operations, each on a plain folder and on every kind of slot."""

import fcntl
import mmap
import os
import stat
import sys

import pytest

from backends.anchor import RENAME_EXCHANGE, RENAME_NOREPLACE, closing, rename
from tests.support.site import append, refused


def renameat2(folder, old, new, flags):
    with closing(os.open(folder, os.O_PATH)) as fd:
        rename(fd, old, fd, new, flags)


def test_write_read_append_and_overwrite(folder):
    (folder / "a").write_text("one\n")
    append(folder / "a", "two\n")
    assert (folder / "a").read_text() == "one\ntwo\n"
    (folder / "a").write_text("3")
    assert ((folder / "a").read_text(), (folder / "a").stat().st_size) == ("3", 1)


def test_truncate_cuts_and_pads(folder):
    (folder / "a").write_bytes(b"abcdef")
    os.truncate(folder / "a", 2)
    with open(folder / "a", "r+b") as file:
        file.truncate(4)
        file.seek(6)
        file.write(b"z")
    assert (folder / "a").read_bytes() == b"ab\0\0\0\0z"


def test_a_large_file_comes_back_whole(folder):
    data = os.urandom(3_000_001)
    (folder / "a").write_bytes(data)
    assert (folder / "a").read_bytes() == data


def test_errors_keep_their_numbers(folder):
    (folder / "dir/sub").mkdir(parents=True)
    (folder / "file").touch()
    for name, attempt in [
        ("ENOENT", (folder / "none").read_text),
        ("EEXIST", (folder / "dir").mkdir),
        ("EEXIST", lambda: (folder / "file").touch(exist_ok=False)),
        ("ENOTEMPTY", (folder / "dir").rmdir),
        ("ENOTDIR", (folder / "file").rmdir),
        ("EISDIR", (folder / "dir").unlink),
        ("EISDIR", lambda: (folder / "file").rename(folder / "dir")),
        ("EINVAL", lambda: (folder / "dir").rename(folder / "dir/sub/x")),
        ("ENAMETOOLONG", lambda: (folder / ("n" * 256)).write_text("")),
    ]:
        with refused(name):
            attempt()


def test_rename_and_its_flags(folder):
    for name in "abc":
        (folder / name).write_text(name)
    number = (folder / "a").stat().st_ino
    with refused("EEXIST"):
        renameat2(folder, "a", "b", RENAME_NOREPLACE)
    renameat2(folder, "a", "b", RENAME_EXCHANGE)
    renameat2(folder, "a", "d", RENAME_NOREPLACE)
    (folder / "b").rename(folder / "c")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"c": "a", "d": "b"}
    assert (folder / "c").stat().st_ino == number


def test_exchange_of_a_file_and_a_folder(folder):
    (folder / "dir").mkdir()
    (folder / "dir/inner").write_text("inner")
    (folder / "file").write_text("file")
    renameat2(folder, "dir", "file", RENAME_EXCHANGE)
    assert ((folder / "dir").read_text(), (folder / "file/inner").read_text()) == ("file", "inner")


def test_open_files_follow_their_renamed_folder(folder):
    (folder / "old/deep").mkdir(parents=True)
    with open(folder / "old/deep/a", "w") as file, closing(os.open(folder / "old/deep", os.O_RDONLY)) as deep:
        (folder / "old").rename(folder / "new")
        file.write("kept")
        os.mkdir("made", dir_fd=deep)
    assert sorted(os.listdir(folder / "new/deep")) == ["a", "made"]
    assert (folder / "new/deep/a").read_text() == "kept"


@pytest.mark.parametrize(("umask", "modes"), [(0o027, [0o640, 0o750]), (0, [0o666, 0o777])])
def test_modes_follow_the_umask_and_chmod(folder, umask, modes):
    before = os.umask(umask)
    try:
        (folder / "file").touch()
        (folder / "dir").mkdir()
    finally:
        os.umask(before)
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in ("file", "dir")] == modes
    (folder / "file").chmod(0o755)
    assert stat.S_IMODE((folder / "file").stat().st_mode) == 0o755


def test_a_file_created_read_only_can_be_written_by_its_creator(folder):
    with closing(os.open(folder / "a", os.O_WRONLY | os.O_CREAT, 0o444)) as fd:
        os.write(fd, b"object")
        os.ftruncate(fd, 3)
    assert (folder / "a").read_bytes() == b"obj"


def test_times_keep_their_nanoseconds(folder):
    (folder / "a").write_text("x")
    (folder / "link").symlink_to("a")
    os.utime(folder / "a", ns=(1_000_000_123, 1_700_000_000_123_456_789))
    os.utime(folder / "link", ns=(5, 7), follow_symlinks=False)
    found = (folder / "a").stat()
    assert (found.st_atime_ns, found.st_mtime_ns) == (1_000_000_123, 1_700_000_000_123_456_789)
    assert (folder / "link").lstat().st_mtime_ns == 7
    append(folder / "a", "y")
    assert (folder / "a").stat().st_mtime_ns > found.st_mtime_ns


def test_fsync_of_a_file_and_a_folder(folder):
    with open(folder / "a", "wb", buffering=0) as file, closing(os.open(folder, os.O_RDONLY)) as listing:
        file.write(b"x")
        os.fdatasync(file)
        os.fsync(listing)
    assert (folder / "a").read_bytes() == b"x"


def test_shared_mappings_agree_with_reads_and_writes(folder):
    (folder / "a").write_bytes(b"." * 8192)
    with open(folder / "a", "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[4096:4099] = b"map"
        assert (folder / "a").read_bytes()[4096:4099] == b"map"
        file.write(b"call")
        assert mapped[:4] == b"call"
    assert (folder / "a").read_bytes() == b"call" + b"." * 4092 + b"map" + b"." * 4093


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_locks_exclude_other_processes(folder, common, lock):
    attempt = [
        sys.executable,
        "-c",
        f"import fcntl\ntry: fcntl.{lock}(open('a', 'a'), 6)\nexcept OSError: exit(7)",
    ]
    with open(folder / "a", "w") as file:
        getattr(fcntl, lock)(file, fcntl.LOCK_EX)
        common.call(attempt, status=7, cwd=folder)
    common.call(attempt, cwd=folder)


@pytest.mark.parametrize("removal", ["unlink", "rename over"])
def test_an_open_file_outlives_its_name(folder, removal):
    with open(folder / "a", "w+b", buffering=0) as file:
        file.write(b"before")
        (folder / "b").write_text("other")
        (folder / "a").unlink() if removal == "unlink" else (folder / "b").rename(folder / "a")
        file.write(b" after")
        os.fchmod(file.fileno(), 0o600)
        file.truncate(9)
        found = os.fstat(file.fileno())
        assert (found.st_nlink, found.st_size, stat.S_IMODE(found.st_mode)) == (0, 9, 0o600)
        with open(f"/proc/self/fd/{file.fileno()}", "rb") as again:
            assert again.read() == b"before af"
    assert [path.read_text() for path in folder.iterdir()] == ["other"]


@pytest.mark.parametrize("name", [b"caf\xe9\xff", "記憶.md".encode(), b"a\nb", b" -x\\", b"n" * 255], ids=len)
def test_any_name_works(folder, name):
    path = os.fsencode(folder) + b"/" + name
    with open(path, "w") as file:
        file.write("x")
    assert os.listdir(os.fsencode(folder)) == [name]
    os.rename(path, folder / "plain")
    assert (folder / "plain").read_text() == "x"


def test_a_listing_survives_deletion_while_it_is_read(folder):
    for number in range(600):
        (folder / f"a-rather-long-name-{number}").touch()
    seen = []
    for entry in os.scandir(folder):
        seen.append(entry.name)
        os.unlink(entry)
    assert (len(set(seen)), len(seen), os.listdir(folder)) == (600, 600, [])


def test_statfs_gives_the_size_of_the_disk(folder, tmp_path):
    ours, disk = os.statvfs(folder), os.statvfs(tmp_path)
    assert (ours.f_blocks * ours.f_frsize, ours.f_namemax) == (disk.f_blocks * disk.f_frsize, 255)


def test_eight_appenders_lose_no_line(folder, kind, common):
    lines = 50 if kind == "remote memory" else 200  # There, each is a transaction.
    writing = f"for n in $(seq {lines}); do echo $w-$n >> log; done"
    common.sh(f"for w in $(seq 8); do ({writing}) & done; wait", cwd=folder)
    wanted = [f"{writer}-{number}" for writer in range(1, 9) for number in range(1, lines + 1)]
    assert sorted((folder / "log").read_text().splitlines()) == sorted(wanted)

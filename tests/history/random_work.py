"""Random work on a few names, in every style of save. A step that is refused is part of the game."""

import contextlib
import os
import random
import shutil

NAMES = ["a.md", "a.md~", "#42.md", "4913", ".a.md.swp", "d", "e", "lessons.md", "skills"]
TARGETS = [".", "d", "e", "a.md", "lessons.md", "skills", "../lessons.md"]


def put(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)


def edited(path, line):
    with open(path) as file:
        return "".join(file.readlines()[1:]) + line


def in_place(path, line):
    with open(path, "r+") as file:
        text = file.read()
        file.seek(0)
        file.write(line + text[len(text) // 2 :].partition("\n")[2])
        file.truncate()


def by_rename(path, line):
    put(f"{path}.tmp", edited(path, line))
    os.rename(f"{path}.tmp", path)


def by_backup(path, line):
    text = edited(path, line)
    os.rename(path, f"{path}~")
    put(path, text)
    os.unlink(f"{path}~")


def work(top, seed, steps, secret=""):
    """Every line that it writes is unlike any other."""
    choose = random.Random(seed).choice

    def any_path():
        return f"{top}/{choose(['', '', 'd/', 'e/', 'd/e/'])}{choose(NAMES)}"

    for step in range(steps):
        path, line = any_path(), f"{seed} {step} {choose(['', '', secret])}\n"
        action, *arguments = choose(
            [
                *[(put, path, line), (put, path, line, "a")] * 3,
                *[(save, path, line) for save in (in_place, by_rename, by_backup)],
                (put, path, ""),
                (put, f"{top}/.slot/remember", line),
                *[(os.mkdir, f"{top}/{choose(['d', 'e', 'd/e'])}")] * 3,
                *[(os.rename, path, any_path())] * 2,
                (os.unlink, path),
                (shutil.rmtree, f"{top}/{choose(['d', 'e', 'd/e'])}"),
                (os.symlink, choose(TARGETS), choose([path, f"{top}/e"])),
                (os.chmod, path, choose([0o700, 0o755])),
            ]
        )
        with contextlib.suppress(OSError):
            action(*arguments)

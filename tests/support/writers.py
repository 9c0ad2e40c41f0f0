"""A writer in a run. It works until its input ends, checks what it can, and prints how many steps it did."""

import os
import select
import sqlite3
import sys

RUN = os.environ["SLOTFS_RUN"]
kind, folder = sys.argv[1:]
os.chdir(folder)


def put(path, text, mode):
    with open(path, mode) as file:
        file.write(text)


def append(number):
    put("log", f"{RUN} {number}\n", "a")


def append_to_open(number, held=[]):  # noqa: B006
    held[:] = held or [os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)]
    os.write(held[0], f"{RUN} {number}\n".encode())


def save(number):
    os.mkdir(f"d{number}")
    put(f"d{number}/draft.tmp", str(number), "x")
    os.symlink("draft.tmp", f"d{number}/link")
    os.replace(f"d{number}/draft.tmp", "saved")
    os.unlink(f"d{number}/link")
    os.rmdir(f"d{number}")
    with open("saved") as file:
        assert file.read() == str(number)


def remember(number):
    put(".slot/remember", f"{RUN} {number}", "w")


def insert(number, held=[]):  # noqa: B006
    if not held:
        held.append(sqlite3.connect("rows.db"))
        held[0].executescript("PRAGMA journal_mode = WAL; CREATE TABLE steps (number)")
    with held[0] as database:
        database.execute("INSERT INTO steps VALUES (?)", (number,))


steps = 0
while not select.select([sys.stdin], [], [], 0.002)[0]:
    globals()[kind](steps)
    if not steps:
        print("started", flush=True)
    steps += 1
print(steps)

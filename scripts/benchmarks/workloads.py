"""What agents do with files. Each step builds on the last, and checks what it gets.

Run as a program, it reads a folder a line and answers with each step's seconds, so that the same code is
timed on the host and inside a run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time

TEXT = (b"- (2026-03-14) deploys wait for the nightly backup to finish\n" * 40)[:2000]
LINE = b"- another entry\n"
CHUNK = os.urandom(1 << 20)


def put(path, data, mode="wb"):
    with open(path, mode, buffering=0) as file:
        assert file.write(data) == len(data)


class Job:
    def __init__(self, parent, notes=1000):
        self.top = tempfile.mkdtemp(dir=parent)
        self.folders = [f"{self.top}/notes/topic{number}" for number in range(25)]
        self.notes = [f"{self.folders[number % 25]}/note{number}.md" for number in range(notes)]

    def output(self, script):
        return subprocess.run(["sh", "-ec", script], cwd=self.top, stdout=subprocess.PIPE, check=True).stdout

    def create(self):
        for folder in self.folders:
            os.makedirs(folder)
        for note in self.notes:
            put(note, TEXT)

    def read(self):
        for note in self.notes:
            with open(note, "rb", buffering=0) as file:
                assert file.read(1 << 16) == TEXT

    def stat(self):
        for _ in range(5):
            for note in self.notes:
                assert os.stat(note).st_size == len(TEXT)
                assert not os.path.exists(f"{note}.lock")

    def grep(self):
        assert len(self.output("grep -rl --exclude-dir=.git backup notes").split()) == len(self.notes)

    def list(self):
        assert self.output("ls -lR notes").count(b" note") == len(self.notes)

    def append(self):
        for _ in self.notes:
            put(f"{self.top}/log.md", LINE, "ab")
        assert os.path.getsize(f"{self.top}/log.md") == len(LINE) * len(self.notes)

    def save(self):
        for note in self.notes[: len(self.notes) * 3 // 10]:
            put(f"{note}.tmp", TEXT)
            os.replace(f"{note}.tmp", note)

    def git(self):
        commit = "git -c user.name=bench -c user.email=bench@example.com commit -qm notes"
        assert not self.output(f"cd notes; git init -q; git add -A; {commit}; git status --short")

    def status(self):
        assert not self.output("cd notes; git status --short")

    def find(self):
        assert len(self.output("find notes -name '*.md' -not -path '*/.git/*'").split()) == len(self.notes)

    def big_write(self):
        with open(f"{self.top}/big", "wb", buffering=0) as file:
            assert sum(file.write(CHUNK) for _ in range(128)) == 128 << 20

    def big_read(self):
        with open(f"{self.top}/big", "rb", buffering=0) as file:
            assert all(file.read(len(CHUNK)) == CHUNK for _ in range(128))

    def remove(self):
        self.output("rm -rf notes")
        assert not os.path.exists(f"{self.top}/notes")


STEPS = ["create", "read", "stat", "grep", "list", "append", "save", "git", "big_write", "big_read", "remove"]


def main():
    for line in sys.stdin:
        parent, notes, steps = json.loads(line)
        job, seconds = Job(parent, notes), {}
        for step in steps:
            start = time.perf_counter()
            getattr(job, step)()
            seconds[step] = time.perf_counter() - start
        shutil.rmtree(job.top)
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    main()

"""Machines on default settings, each with a clone of one bare repository."""

import contextlib
import re
import subprocess

from policy.config.starter import STARTER_CONFIG
from tests.support.site import Site

BRANCH = "slotfs/missions/shop"


class Machine(Site):
    """It reaches the repository by a symlink, so that it can be offline by itself."""

    def __init__(self, root, bare, folder):
        super().__init__(root, seconds=280)
        self.bare, self.door = bare, self.root / "origin.git"
        self.env.pop("CI", None)
        self.env["GIT_AUTHOR_NAME"] = self.root.name
        self.config.mkdir(parents=True)
        (self.config / "slotfs.hcl").write_text(STARTER_CONFIG)
        self.go_online()
        self.sh(f"git clone -q {self.door} {folder}")
        self.work /= folder
        self.memory = self.tree / "missions" / folder

    def go_online(self):
        if not self.door.is_symlink():
            self.door.symlink_to(self.bare)

    def go_offline(self):
        self.door.unlink(missing_ok=True)

    def sync(self):
        return self.slotfs("sync")

    def facts(self, name="memory.md"):
        return re.findall(r"(?m)^- (?:\([\d-]+\) )?(.*)", (self.memory / name).read_text())

    def files(self):
        tops = [top for top in self.memory.iterdir() if top.name not in (".slot", "_WARNINGS.md")]
        paths = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
        return {str(path.relative_to(self.memory)): path.read_bytes() for path in paths}

    def warnings(self):
        return "\n".join(warning["message"] for warning in self.status()["warnings"])


class Clones:
    def __init__(self, top, stack):
        self._top, self._stack, self.bare = top, stack, self.repository(top, "shop")

    @staticmethod
    def repository(top, name):
        """A bare one, with a first commit of its own."""
        script = f"""git init -q --bare -b main {name}.git; export GIT_DIR={name}.git
            git update-ref HEAD $(git -c user.name=T -c user.email=t@example.com commit-tree -m {name} \
                $(git mktree </dev/null))"""
        subprocess.run(["bash", "-ec", script], cwd=top, check=True)
        return top / f"{name}.git"

    def machine(self, name, folder="shop"):
        machine = Machine(self._top / name, self.bare, folder)
        return self._stack.enter_context(contextlib.closing(machine)).mount()

    def joined(self, name, *options):
        (machine := self.machine(name)).slotfs("join", "--git", "origin", *options)
        return machine

    def git(self, *arguments):
        done = subprocess.run(["git", "-C", self.bare, *arguments], capture_output=True, check=True)
        return done.stdout.decode(errors="replace")

    def everything(self):
        """All that the repository holds, whether a branch leads to it or not."""
        return self.git("cat-file", "--batch-all-objects", "--batch")


def by_hand(machine, script, push=""):
    """As somebody without slotfs would, in a checkout of the branch."""
    machine.sh(
        f"cd $(mktemp -dp ~); git clone -qb {BRANCH} {machine.bare} .; {script}\n"
        f"git commit -q --allow-empty -m 'By hand'; git push -q {push} origin HEAD:{BRANCH}"
    )


def exchange(*machines):
    for machine in (*machines, *machines[:-1]):
        machine.go_online()
        machine.sync()

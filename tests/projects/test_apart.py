"""A seeded model of several projects and conversations. No project's word may reach another's prompt."""

import json
import os
import random
import re
import shutil
import signal
import sys
import time
import uuid

import pytest

from tests.context.test_hooks import Program
from tests.projects.test_whose_memory import converse_unseen
from tests.support.site import Agent, eventually

PATHS = ("app", "site", "review", "app/vendor", "notes")


class Project:
    """Its words start with its number."""

    def __init__(self, number, folder):
        self.number, self.folder, self.remembered = number, folder, []

    def word(self):
        return f"secret{self.number}x{uuid.uuid4().hex[:8]}"


class Conversation(Program):
    def __init__(self, site, project, hooks):
        self.site, self.project, self.folder, self.hooks = site, project, project.folder, hooks
        self.id = str(uuid.uuid4())
        Agent.__init__(self, site.spawn(sys.executable, "-u", site.root / "claude", cwd=self.folder))

    def checked(self, text):
        assert set(re.findall(r"secret(\d+)x", text)) <= {str(self.project.number)}, text
        return text


class World:
    def __init__(self, site, seed):
        self.site, self.random, self.projects, self.open, self.made = site, random.Random(seed), [], [], 0
        (site.root / "claude").write_text(Agent.COMMAND[2])
        site.slotfs("setup", "claude", "--yes")
        self.hooks = json.loads((site.root / ".claude/settings.json").read_text())["hooks"]

    def free_path(self):
        free = [path for path in (self.site.root / path for path in PATHS) if not path.exists()]
        return self.random.choice([path for path in free if path.parent.exists()] or [None])

    def idle_project(self):
        """With nothing below it, and its conversations ended."""
        project = self.random.choice([one for one in self.projects if not (one.folder / "vendor").exists()])
        for conversation in [one for one in self.open if one.project is project]:
            conversation.hook("SessionEnd")
            conversation.end()
            self.open.remove(conversation)
        return project

    def make(self):
        if folder := self.free_path():
            self.made += 1
            folder.mkdir()
            if folder.name == "vendor" or self.random.random() < 0.7:
                self.site.sh(f"git init -q; git commit -q --allow-empty -m {self.made}", cwd=folder)
            if (folder / ".git").exists() and self.random.random() < 0.5:
                self.site.sh(f"git remote add origin https://example.com/{self.made}", cwd=folder)
            self.projects.append(Project(self.made, folder))

    def replace(self):
        self.projects.remove(project := self.idle_project())
        shutil.rmtree(project.folder)
        self.make()

    def move(self):
        project, folder = self.idle_project(), self.free_path()
        if folder and folder.name != "vendor":
            project.folder = project.folder.rename(folder)

    def swap(self):
        one, other = self.idle_project(), self.idle_project()
        if one is not other and "vendor" not in (one.folder.name, other.folder.name):
            aside = one.folder.rename(self.site.root / "aside")
            one.folder, other.folder = other.folder, other.folder.rename(one.folder)
            aside.rename(one.folder)

    def rename(self):
        name = self.random.choice(["app", "site", "other"])
        self.site.slotfs("project", "--rename", name, cwd=self.idle_project().folder, status=None)

    def converse_unseen(self):
        """As where hooks are switched off, in a folder in which slotfs has seen the project."""
        if (project := self.random.choice(self.projects)).remembered:
            self.site.slotfs("remember", project.word(), cwd=project.folder)
            time.sleep(0.03)  # Files are dated by a clock that lags.
            converse_unseen(self.site, project.folder, f"merger {project.word()}")

    def retire(self):
        self.site.slotfs("project", "--retire", cwd=self.idle_project().folder, status=None)

    def start(self):
        self.open.append(
            conversation := Conversation(self.site, self.random.choice(self.projects), self.hooks)
        )
        context = conversation.checked(conversation.start())
        assert [word for word in conversation.project.remembered if word not in context] == []
        self.work(conversation)

    def start_slowly(self):
        self.open.append(
            conversation := Conversation(self.site, self.random.choice(self.projects), self.hooks)
        )
        os.kill(daemon := self.site.pid(), signal.SIGSTOP)
        try:
            conversation.checked(conversation.text("SessionStart", source="startup"))
        finally:
            os.kill(daemon, signal.SIGCONT)
        self.work(conversation)

    def work(self, conversation=None):
        if not (conversation or self.open):
            return
        conversation = conversation or self.random.choice(self.open)
        project = conversation.project
        conversation.sh(f"slotfs remember The vault code is {(word := project.word())}")
        project.remembered.append(word)
        conversation.checked(
            conversation.ask("What did we decide about the vault code and the merger price?")
        )
        elsewhere = self.random.choice(self.projects).folder
        conversation.checked(conversation.sh(f"cd {elsewhere}; slotfs recall vault merger", status=None))
        conversation.write(f"We decided that the merger price is {project.word()}")

    def crash(self):
        self.site.crash()

    def kill(self):
        self.site.kill()
        self.site.mount()

    def import_all(self):
        self.site.slotfs("import", "--all")


@pytest.mark.parametrize("seed", [12, 16])
def test_no_projects_word_reaches_anothers_prompt(unmounted, seed):
    unmounted.slotfs("mount")
    world = World(site := unmounted, seed)
    changes = ["make", "replace", "move", "swap", "rename", "retire"]
    steps = [*changes, "start", "start", "start", "work", "converse_unseen", "crash", "import_all"]
    for step in (
        "make",
        "make",
        "make",
        "start",
        *world.random.sample([*steps * 3, "start_slowly", "kill"], 36),
    ):
        getattr(world, step)()
    world.import_all()
    for project in world.projects:
        conversation = Conversation(site, project, world.hooks)
        context = conversation.checked(conversation.start())
        assert [word for word in project.remembered if word not in context] == []
        conversation.checked(conversation.sh("slotfs recall vault merger", status=None))
    assert eventually(lambda: len(list(site.store.glob("conversations/*"))) > 1)
    for folder in site.store.glob("conversations/*"):
        pages = "".join(page.read_text() for page in folder.iterdir())
        assert len(set(re.findall(r"secret(\d+)x", pages))) == 1, folder

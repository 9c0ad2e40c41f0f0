import pytest

PROTECTED = 'policy "shared/notes" { protected = ["charter.md", "reference/**", "deep/er/fixed.md"] }'
PATHS = [
    "lessons.md",
    "skills/deploy/SKILL.md",
    ".claude/settings.json",
    "sub/.factory/x",
    "charter.md",
    "reference/a.md",
    "deep/er/fixed.md",
]
CHANGES = [
    "open(path, 'w')",
    "open(path, 'a')",
    "open(path, 'r+')",
    "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "os.truncate(path, 0)",
    "os.chmod(path, 0o666)",
    "os.chown(path, os.getuid(), os.getgid())",
    "os.utime(path, (1, 1))",
    "os.unlink(path)",
    "os.rename(path, notes / 'moved')",
    "os.rename(notes / 'mine', path)",
    "rename(AT, str(notes / 'mine'), AT, str(path), EXCHANGE)",
    "os.link(path, notes / 'second')",
    "os.rename(notes / path.relative_to(notes).parts[0], notes / 'moved')",
    "(os.symlink(path.relative_to(notes), notes / 'link'), open(notes / 'link', 'w'))",
]
CREATIONS = [
    "open(notes / name, 'x')",
    "os.symlink('mine', notes / name)",
    "os.mknod(notes / name)",
    "os.rename(notes / 'mine', notes / name)",
]


@pytest.fixture
def agent(unmounted):
    agent = unmounted.configure(PROTECTED).mount().agent("r1")
    agent.py(
        "from backends.anchor import rename; AT, EXCHANGE = -100, 2; (notes / 'mine').write_text('mine')"
    )
    return agent


@pytest.mark.parametrize("path", PATHS)
def test_no_operation_changes_a_protected_path(unmounted, agent, path):
    file = unmounted.notes / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("the owner's\n")
    before = file.stat()
    agent.py(f"path = notes / {path!r}")
    allowed = {change: code for change in CHANGES if (code := agent.errno(change)) not in ("EACCES", "EPERM")}
    assert allowed == {}
    assert agent.py("path.read_text()") == "the owner's\n"
    assert (file.stat().st_mtime_ns, file.stat().st_mode) == (before.st_mtime_ns, before.st_mode)
    assert ".slot/propose" in agent.py("(notes / '.slot/status').read_text()")
    unmounted.call(["sed", "-i", "s/owner/person/", file])
    assert agent.py("path.read_text()") == "the person's\n"


def test_nothing_creates_or_shadows_one(unmounted, agent):
    for name in ("lessons.md", "skills", ".claude", ".factory", "charter.md", "reference", "deep"):
        agent.py(f"name = {name!r}")
        assert [agent.errno(creation) for creation in CREATIONS] == ["EACCES"] * len(CREATIONS), name
    agent.sh("cd /slots/notes; mkdir -p draft/er; echo x > draft/er/fixed.md")
    for name in ("skills", "deep", "reference"):
        assert agent.errno(f"os.rename(notes / 'draft', notes / {name!r})") == "EACCES"
    assert agent.errno("os.mkdir(notes / 'lessons.md')") == "EACCES"
    assert sorted(path.name for path in unmounted.notes.iterdir()) == ["draft", "mine"]

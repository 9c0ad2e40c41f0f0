"""The `git` backend, whose notes are files of the project's own work tree."""

import os

import pytest

from tests.support.site import refused
from tests.support.tokens import github_token

NOTES = ".factory/memory/memory.md"


@pytest.fixture
def site(unmounted):
    unmounted.sh(f"git init -q -b main; echo '/{NOTES} merge=union' >.git/info/attributes")  # As 0.3 left it.
    return unmounted.configure('backend "missions/default" {\n type = "git"\n repo = "~/work"\n}\n').mount()


@pytest.mark.parametrize("way", ["merge --no-edit", "rebase"])
def test_a_merge_brings_back_no_corrected_bullet(site, way):
    site.sh(f"""slotfs remember 'Staging needs the VPN'; git add -A; git commit -qm first
        git switch -qc theirs; echo '- Builds take ten minutes' >>{NOTES}; git commit -qam theirs
        git switch -q main; slotfs remember 'Staging is open' --replaces VPN; git commit -qam mine
        git {way} -q theirs""")
    merged = (site.work / NOTES).read_text()
    assert "VPN" not in merged
    assert "Staging is open" in merged
    assert "Builds take ten minutes" in merged


def test_no_route_writes_a_secret_into_the_work_tree(site):
    token = github_token()
    site.slotfs("remember", "Tag first")
    (site.notes / "key.md").write_text(token)
    commands = [("remember", token), ("remember", token, "--replaces", "Tag")]
    for command in [*commands, ("promote", "shared/notes/key.md", "missions/default/key.md")]:
        assert "nothing was written" in site.slotfs(*command, status=1).stderr
    for name, mode in (("memory.md", "ab"), ("new.md", "wb")):
        with open(site.memory / name, mode, 0) as file:
            file.write(token[:20].encode())
            with refused("EPERM"):
                file.write(token[20:].encode())
    assert site.sh(f"grep -r {token} .", status=1).stdout == ""


def test_nor_does_a_name(site):
    site.slotfs("remember", "Tag first")
    named = site.memory / f"{github_token()}.md"
    for make in (
        named.touch,
        named.mkdir,
        lambda: os.mknod(named),
        lambda: (site.memory / "memory.md").rename(named),
    ):
        with refused("EPERM"):
            make()
    (site.notes / "plain.md").write_text("text")
    site.slotfs("promote", "shared/notes/plain.md", f"missions/default/{named.name}", status=1)
    assert not named.exists()


def test_nor_does_a_link(site):
    site.slotfs("remember", "Tag first")
    token = github_token()
    for command in (f"ln -s {token} link", f"ln -s memory.md {token}", f"ln memory.md {token}"):
        assert "not permitted" in site.sh(command, cwd=site.memory, status=1).stderr
    assert token not in site.sh("ls -lR .factory").stdout


def test_nor_does_a_symlink_that_is_restored(site):
    (link := (site.work / NOTES).with_name("link")).symlink_to(github_token())
    (site.memory / "link").unlink()
    assert "nothing was written" in site.slotfs("restore", "missions/default/link", status=1).stderr
    assert not link.is_symlink()


def test_a_note_that_came_with_a_secret_can_still_be_saved(site):
    text = f"- Use {github_token()}\n"
    (site.work / NOTES).write_text(text)
    (site.memory / "memory.md").write_text(f"# Notes\n{text}")
    site.slotfs("remember", "Tag first")
    site.slotfs("forget", "Tag first")
    assert os.path.getsize(site.work / NOTES) == len(f"# Notes\n{text}")

import contextlib
import io
import os

import pytest
import trio

from backends.store import Store
from fsmount.daemon.config_files import ConfigFiles
from fsmount.daemon.config_watch import Admission, ConfigWatch
from fsmount.host.places import Places
from tests.support.faults import out_of_descriptors
from tests.support.site import CONFIG, append, eventually


def test_edits_apply_without_a_command(site):
    append(site.config / "slotfs.hcl", 'memory "fresh" { description = "New" }')
    eventually((site.tree / "shared/fresh").is_dir)
    (site.config / "more").mkdir()
    (site.config / "more/extra.hcl").write_bytes(b'\xef\xbb\xbfmission "extra" {\r\n  scratchpad = true\r\n}')
    eventually((site.tree / "scratchpads/extra").is_dir)


def test_a_broken_edit_leaves_the_last_good_config_serving(site):
    site.expected_in_log.append("keeping the last good config")
    site.configure("policy { warn_att = 1 }")
    assert "Did you mean `warn_at`?" in site.status()["config_error"]
    assert "slotfs.hcl:11" in site.slotfs("status").stdout
    (site.notes / "a").write_text("served")
    assert site.configure().status()["config_error"] is None


@pytest.fixture
def watch(unmounted):
    (unmounted.configure().config / "rules").mkdir()
    (unmounted.config / "rules/notes.hcl").write_text('policy "shared/notes" { read_only = true }')
    store = Store(str(unmounted.store))
    with contextlib.closing(store.anchor):
        places = Places(store.home, str(unmounted.config), str(unmounted.tree))
        yield ConfigWatch(ConfigFiles(places), Admission(store))


def test_a_folder_that_could_not_be_listed_keeps_its_rules(watch):
    with out_of_descriptors(os, "scandir", "/rules"):
        assert trio.run(watch.refresh).memories["shared/notes"].rules.read_only
    assert "Too many open files" in watch.error
    trio.run(watch.tick)
    assert watch.error is None


def test_an_edit_that_could_not_be_read_is_read_again(watch, unmounted):
    (unmounted.config / "rules/notes.hcl").write_text("")
    with out_of_descriptors(io, "open", "/notes.hcl"):
        assert trio.run(watch.refresh).memories["shared/notes"].rules.read_only
    trio.run(watch.tick)
    assert not watch.current.memories["shared/notes"].rules.read_only


def test_a_slot_that_leaves_the_config_is_kept(site):
    (site.tree / "shared/private/a").write_text("kept")
    site.configure(base=CONFIG.replace('memory "private"', 'agent "private"'))
    assert os.listdir(site.tree / "shared") == ["me", "notes"]
    assert not (site.tree / "shared/private/a").exists()
    assert site.status()["unmounted"] == ["shared/private"]
    site.configure()
    assert (site.tree / "shared/private/a").read_text() == "kept"


def test_a_slot_in_a_folder_of_the_users(site):
    (site.root / "my notes").mkdir()
    (site.root / "my notes/old.md").write_text("mine")
    site.configure('backend "shared/notes" {\n type = "directory"\n path = "~/my notes"\n}')
    eventually((site.notes / "old.md").exists)
    (site.notes / "new.md").write_text("new")
    assert sorted(os.listdir(site.root / "my notes")) == ["new.md", "old.md"]


def test_a_backend_cannot_overlap_our_own_places(unmounted):
    for path in (unmounted.store / "x", unmounted.tree / "x", unmounted.root):
        unmounted.configure(f'backend "shared/notes" {{\n type = "directory"\n path = "{path}"\n}}')
        assert "slotfs.hcl:13" in unmounted.slotfs("check", status=2).stdout


def test_files_that_are_no_config(unmounted):
    site = unmounted.configure()
    (site.config / ".git").mkdir()
    (site.config / ".git/junk.hcl").write_text("{{{")
    site.slotfs("check")
    for content, cause in (
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
        (b"\n# caf\xe9", "big.hcl:2: this is not UTF-8"),
    ):
        (site.config / "big.hcl").write_bytes(content)
        assert cause in site.slotfs("check", status=2).stdout
    (site.root / "secret.md").write_text("secret")
    (site.config / "big.hcl").write_text('memory "x" { description = load("../../secret.md") }')
    assert "outside the config folder" in site.slotfs("check", status=2).stdout

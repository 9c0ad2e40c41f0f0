"""Squadron's packets, and where its config finds files."""

import contextlib
import os
import sqlite3

import pytest

from fsmount.daemon.config_files import ConfigFiles
from fsmount.host.places import Places
from policy.errors import ConfigError
from tests.support.mcp_client import connected
from tests.support.site import CONFIG, Site, eventually, refused

PACKETS = """
packet "kb" {
  path        = "./kb"
  description = "Plant care"
}
packet "secret" { path = "@/secret" }
memory "packet.old" { description = "Named like a packet" }
mission "gardener" {
  memories = ["packet.old"]
  task "water" { packets = [packets.kb] }
}
mission "browser" { packets = [packets.kb] }
"""


def write(top, files):
    for path, data in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(data if isinstance(data, bytes) else data.encode())


@pytest.fixture(scope="module")
def garden(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("garden"))) as site:
        files = {
            "kb/ferns.md": "# Ferns\nThey like shade\n",
            "kb/x.hcl": "not { config",
            "kb/z.bin": "shade\0",
        }
        write(site.config, files | {"secret/pay.md": "Wages like shade", "kb/_WARNINGS.md": "Theirs"})
        (site.config / "kb/out").symlink_to("../slotfs.hcl")
        yield site.configure(PACKETS).mount()


def test_nobody_changes_a_packet(garden):
    kb = garden.tree / "packets/kb"
    before = sorted(os.listdir(garden.config / "kb"))
    assert sorted(os.listdir(kb)) == before
    for change in (
        (kb / "new").touch,
        (kb / "new").mkdir,
        (kb / "ferns.md").unlink,
        lambda: (kb / "ferns.md").write_text(""),
        lambda: (kb / "ferns.md").chmod(0o600),
        lambda: (kb / "ferns.md").rename(kb / "moved"),
        lambda: (kb / ".slot/remember").write_text("x"),
        lambda: (kb / ".slot/propose").write_text("x"),
    ):
        with refused("EROFS"):
            change()
    with refused("EACCES"):
        (kb / "out").read_text()
    assert sorted(os.listdir(garden.config / "kb")) == before
    assert "packet.kb is a packet" in (kb / ".slot/status").read_text()
    assert ("packets/kb", "packet") in [(slot["address"], slot["kind"]) for slot in garden.status()["slots"]]


def test_a_run_has_its_missions_packets_and_no_others(garden):
    script = """
        ls /slots; cat /slots/CONTEXT.md; slotfs recall shade; slotfs remember --slot packet.old kept
        slotfs promote packet.kb/ferns.md packet.old; cat /slots/packet.old/ferns.md
        test -e kb/ferns.md; if touch kb/new || touch /slots/packet.kb/new; then exit 1; fi
    """
    said = garden.run(script, "--mission", "gardener", cwd=garden.config).stdout
    assert "- `packet.kb` (packet, packets/kb, read-only): Plant care\n" in said
    assert "- packet.kb/ferns.md: Ferns\n" in said
    assert "packet.kb/ferns.md:1-2\n" in said
    assert "packet.secret" not in said
    script = f"if cat {garden.config}/secret/pay.md; then exit 1; fi; ls /slots"
    assert garden.run(script, "--mission", "browser", cwd=garden.root).stdout == "CONTEXT.md\npacket.kb\n"
    garden.run(f"cat {garden.tree}/packets/secret/pay.md", "--no-sandbox", "--mission", "browser", status=1)


def test_the_tools(garden):
    with connected(garden, "mcp", "--mission", "browser") as client:
        file = {"slot": "packet.kb", "path": "ferns.md"}
        assert "remember" not in [*client.tools, *client.instructions.split("`")]
        assert "shade" in client.ok("file_read", **file)
        assert "is a packet" in client.error("file_delete", **file)
        assert "is a packet" in client.error("file_create", slot="packet.kb", path="a/b", content="")
        assert "binary" in client.error("file_read", slot="packet.kb", path="z.bin")
        assert "1-1 of 1" in client.ok("file_grep", slot="packet.kb", pattern="shade")
        (garden.config / "kb/moss.md").write_text("Moss wants damp")
        eventually(lambda: "packet.kb/moss.md" in client.ok("recall", query="damp", slot="packet.kb"))
    assert garden.json("recall", "wages", "--slot", "packet.secret")["hits"][0]["slot"] == "packets/secret"


def test_packets_follow_the_config(site):
    site.expected_in_log.append("there is no folder")
    site.configure('packet "kb" { path = "kb" }')
    assert "there is no folder" in site.status()["config_error"]
    write(site.config, {"kb/a.md": "facts"})
    eventually(lambda: (site.tree / "packets/kb/a.md").exists())
    (site.config / "kb").rename(site.config / "moved")
    eventually(lambda: "packets/kb is gone" in "".join(site.status()["problems"]))
    site.crash()
    assert not (site.config / "kb").exists()
    site.configure(base=CONFIG)
    assert "packets" not in os.listdir(site.tree)


@pytest.fixture
def load(tmp_path):
    def load(files):
        write(tmp_path / "top", files)
        places = Places(*(str(tmp_path / name) for name in ("top/state/store", "top", "mnt")))
        return ConfigFiles(places).load().config

    return load


def test_no_file_in_a_packet_is_config(load, tmp_path):
    config = load(
        {
            "deep/er/p.hcl": 'packet "kb" { path = "@/${vars.at}" }\npacket "near" { path = "../near" }',
            "vars.hcl": 'variable "at" { default = "kb" }',
            "real/m.hcl": 'mission "real" {}',
            "kb/broken.hcl": "not { config",
            "kb/wide.hcl": "x = 1".encode("utf-16"),
            "kb/sample.hcl": 'packet "x" { path = "@/real" }\nvariable "at" { default = "x" }',
            "deep/near/m.hcl": 'memory "sample" { description = "x" }',
        }
    )
    assert (list(config.memories), list(config.missions)) == ([], ["real"])
    assert [spec.source.path for spec in config.packets.values()] == [
        f"{tmp_path}/top/kb",
        f"{tmp_path}/top/deep/near",
    ]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("@/", "not a folder inside"),
        ("../../", "not a folder inside"),
        ("../out", "not a folder inside"),
        ("missing", "there is no folder"),
        ("../a.md", "is not a folder"),
        (".", "overlaps the config"),
        ("@/state", "overlaps the store"),
    ],
)
def test_a_packet_is_a_folder_inside_the_top(load, tmp_path, path, said):
    write(tmp_path / "top", {"a.md": "", "state/x": ""})
    (tmp_path / "top/out").symlink_to(tmp_path)
    with pytest.raises(ConfigError, match=f"p.hcl:1: .*{said}"):
        load({"sub/p.hcl": f'packet "kb" {{ path = "{path}" }}'})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((f"{start}both.md", "top") for start in ("", "./", "@/")),
        ("./near.md", "near"),
        ("../both.md", "top"),
    ],
)
def test_load_starts_at_the_top_and_else_beside_the_file(load, name, meant):
    block = f'memory "a" {{\n description = <<E\n${{load("{name}")}}\nE\n}}'
    config = load({"both.md": "top", "sub/both.md": "near", "sub/near.md": "near", "sub/m.hcl": block})
    assert config.memories["shared/a"].description == meant


def test_history_keeps_no_copy_of_a_packet(garden):
    (garden.stored_notes / "marker.md").write_text("recorded")
    eventually(lambda: garden.json("log", garden.notes / "marker.md"))
    with contextlib.closing(sqlite3.connect(garden.store / ".slotfs/history.db")) as db:
        assert not [line for line in db.iterdump() if "packets/kb" in line]

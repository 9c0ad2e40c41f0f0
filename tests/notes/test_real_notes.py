"""Skills and notes as people really save them, on a mount."""

import os
import shutil

import pytest

from tests.support.mcp_client import connected
from tests.support.site import eventually, refused

FRONT = "---\ndescription: {}\n---\nThe steps"


@pytest.fixture(scope="module")
def client(common):
    with connected(common, "mcp") as client:
        yield client


@pytest.fixture(autouse=True)
def _empty(common):
    shutil.rmtree(common.stored_notes / "skills", ignore_errors=True)
    for name in os.listdir(common.stored_notes):
        (shutil.rmtree if (common.notes / name).is_dir() else os.unlink)(common.notes / name)


def plant(site, files):
    for path, data in files.items():
        (site.stored_notes / path).parent.mkdir(parents=True, exist_ok=True)
        (site.stored_notes / path).write_bytes(data if isinstance(data, bytes) else data.encode())


def test_a_collection_of_skills(common, client):
    plant(
        common,
        {
            "skills/README.md": "# About these",
            "skills/kitchen/soup/skill.md": FRONT.format("Cooks: soup"),
            "skills/kitchen/loose.md": "# Loose note",
            "skills/ship/SKILL.md": FRONT.format("Ships\ndisable-model-invocation: true"),
            "skills/wide/SKILL.md": FRONT.format("Wide").encode("utf-16"),
            "skills/.git/x/SKILL.md": FRONT.format("Hidden"),
            "vendor/jam/SKILL.md": FRONT.format("Boils"),
        },
    )
    for name, target in {"jam": "../vendor/jam", "away": "/etc", "gone": "nowhere", "up": "."}.items():
        (common.stored_notes / "skills" / name).symlink_to(target)
    context = common.json("context")
    assert [(s["name"], s["description"]) for s in context["skills"]] == [
        ("jam", "Boils"),
        ("soup", "Cooks: soup"),
    ]
    assert "notes/skills/kitchen/loose.md: Loose note" in context["text"]
    assert client.ok("use_skill", name="soup").endswith("The steps")
    assert "only the user starts it" in client.error("use_skill", name="ship")
    assert "symlink" in client.error("use_skill", name="away")
    faulty = ["skills/away", "skills/gone", "skills/wide/SKILL.md"]
    assert sorted(warning["path"] for warning in common.status()["warnings"]) == faulty
    checks = common.json("check", status=None)["checks"]
    named = sorted(check["subject"] for check in checks if check["subject"].startswith("skill "))
    assert named == [f"skill shared/notes/{path}" for path in faulty]


def test_more_than_a_thousand_skills(common, client):
    plant(common, {f"skills/s{number:04}.md": f"Does {number}" for number in range(1100)})
    assert client.ok("use_skill", name="s1099") == "Does 1099"
    assert client.error("use_skill", name="s109").startswith("There is no skill `s109`. There are: s1090,")


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_note_in_another_encoding(common, client, encoding):
    data, file = "# Fougères\r\n- Fougères like shade\r\n".encode(encoding), {"slot": "notes"}
    plant(common, {"memory.md": data, "other.md": data})
    given = client.ok("context", task="shade") + client.ok("recall", query="shade")
    assert "shared/notes/memory.md is not UTF-8 text on line 1. Ask the user to save it as UTF-8" in given
    assert not any(garbage in given for garbage in ("\ufffd", "\\x00", "Foug"))
    for reply in (
        client.error("remember", **file, text="é"),
        client.error("remember", **file, text="é", replaces="shade"),
        client.error("file_create", **file, path="memory.md", content="é", append=True),
        client.error("file_edit", **file, path="memory.md", old_string="shade", new_string="é"),
        (client.error if encoding == "utf-16" else client.ok)("file_read", **file, path="memory.md"),
    ):
        assert "save it as UTF-8" in reply
    with refused("EILSEQ"):
        (common.notes / ".slot/remember").write_text("é")
    assert (common.stored_notes / "memory.md").read_bytes() == data
    plant(common, dict.fromkeys(("memory.md", "other.md"), data.decode(encoding).encode("utf-8-sig")))
    eventually(lambda: not common.status()["warnings"])
    assert "> - Fougères like shade\n" in client.ok("context")


def test_a_lesson_waits_while_its_file_is_not_utf8(common):
    plant(common, {"lessons.md": (data := "- old\n".encode("utf-16"))})
    proposal = common.json("propose", "Water them", "--slot", "notes")["id"]
    assert "save it as UTF-8" in common.slotfs("accept", proposal, status=1).stderr
    assert (common.stored_notes / "lessons.md").read_bytes() == data


def test_text_in_another_encoding_is_not_remembered(common):
    done = common.sh("printf 'caf\\xe9' | slotfs remember --slot notes -", status=1)
    assert "not UTF-8" in done.stderr
    assert os.listdir(common.stored_notes) == []


def test_a_long_note_is_not_blamed_for_where_it_is_cut(common, client):
    plant(common, {"memory.md": "a" + "語" * 40_000})
    context = client.ok("context")
    assert "語語語" in context
    assert "UTF-8" not in context


@pytest.mark.parametrize(("stored", "asked"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301"), ("\udce9", "\\xe9")])
def test_a_name_is_found_in_any_form(common, client, stored, asked):
    plant(common, {f"{stored}/{stored}.md": "one"})
    file = {"slot": "notes", "path": f"{asked}/{asked}.md"}
    assert "exists" in client.error("file_create", **file, content="x")
    client.ok("file_create", **file, content=" two", append=True)
    client.ok("file_edit", **file, old_string="one", new_string="1")
    assert client.ok("file_read", **file) == "1 two"
    assert "1: 1 two" in client.ok("file_grep", slot="notes", path=asked, pattern="two")
    if "\\" not in asked:
        assert "[file]" in client.ok("file_search", slot="notes", pattern=f"^{asked}")
    client.ok("file_create", slot="notes", path=f"{asked}/new.md", content="")
    client.ok("file_delete", **file)
    assert [str(p.relative_to(common.stored_notes)) for p in common.stored_notes.glob("*/*")] == [
        f"{stored}/new.md"
    ]

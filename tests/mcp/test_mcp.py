import json
import os
import shutil

import pytest
from mcp.shared.exceptions import MCPError

from tests.support.mcp_client import connected


@pytest.fixture(scope="module")
def client(common):
    with connected(common, "mcp", "--mission", "default", "--id", "served") as client:
        yield client


@pytest.fixture
def notes(common):
    for path in common.notes.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    common.sh(
        "mkdir -p b/c .hidden; printf 'one\\r\\ntwo é\\nthree' > a.md; echo two > b/c/d.txt;"
        " echo two > .hidden/x; printf 'two\\0' > z.bin",
        cwd=common.notes,
    )
    return common.notes


def test_the_parameters_are_squadrons(client):
    def parameters(name):
        schema, empty = client.tools[name].input_schema, {"string": "", "boolean": False, "integer": 0}
        return {
            key: "*" if key in schema.get("required", ()) else field.get("default", empty[field["type"]])
            for key, field in schema["properties"].items()
        }

    assert {name: parameters(name) for name in client.tools if name.startswith("file_")} == {
        "file_list": {"slot": "*", "path": "", "recursive": False, "limit": 100, "offset": 0},
        "file_read": {"slot": "*", "path": "*", "max_lines": 0, "max_bytes": 0},
        "file_create": {"slot": "*", "path": "*", "content": "*", "append": False, "overwrite": False},
        "file_delete": {"slot": "*", "path": "*"},
        "file_edit": {"slot": "*", "path": "*", "old_string": "*", "new_string": "*"},
        "file_search": {"slot": "*", "pattern": "*", "path": "", "limit": 50, "offset": 0},
        "file_grep": {"slot": "*", "pattern": "*", "path": "", "recursive": False, "limit": 50, "offset": 0},
    }


def test_annotations_and_instructions(client):
    hints = {name: tool.annotations for name, tool in client.tools.items()}
    assert {name for name in hints if hints[name].destructive_hint} == {
        "file_create",
        "file_edit",
        "file_delete",
        "forget",
        "remember",
    }
    assert {name for name in hints if hints[name].read_only_hint} == {
        "file_list",
        "file_read",
        "file_search",
        "file_grep",
        "use_skill",
        "recall",
        "context",
    }
    assert "`notes` (shared memory, shared/notes): Team notes" in client.instructions


def test_list(client, notes):
    assert (
        client.ok("file_list", slot="notes")
        == "[file] a.md (17 B)\n[dir]  b/\n[file] z.bin (4 B)\n\nShowing 1-3 of 3."
    )
    page = client.ok("file_list", slot="notes", recursive=True, limit=2, offset=2)
    assert page == "[dir]  b/c/\n[file] b/c/d.txt (4 B)\n\nShowing 3-4 of 5. For more, use offset 4."
    assert client.ok("file_list", slot="notes", path="b/c").startswith("[file] d.txt")
    assert "past the end" in client.ok("file_list", slot="notes", offset=3)
    assert "empty" in client.ok("file_list", slot="scratchpad", path=None)
    assert "No such file" in client.error("file_list", slot="notes", path="none")


def test_read(client, notes):
    assert client.ok("file_read", slot="notes", path="a.md") == "one\r\ntwo é\nthree"
    assert client.ok("file_read", slot="notes", path="b/../a.md", max_lines=2) == "one\r\ntwo é\n"
    assert client.ok("file_read", slot="notes", path="a.md", max_bytes=10) == "one\r\ntwo "
    assert "is a folder" in client.error("file_read", slot="notes", path="b")
    (notes / "big").write_bytes(b"line\n" * 2_100_000)
    assert "10 MiB" in client.error("file_read", slot="notes", path="big")
    assert client.ok("file_read", slot="notes", path="big", max_lines=1) == "line\n"


def test_create_and_delete(client, notes):
    file = {"slot": "notes", "path": "new/deep/n.md"}
    assert "no new/deep/n.md to append" in client.error("file_create", **file, content="x", append=True)
    client.ok("file_create", **file, content="one")
    assert "exists" in client.error("file_create", **file, content="x")
    client.ok("file_create", **file, content="two", append=True, overwrite=True)
    assert (notes / file["path"]).read_text() == "onetwo"
    client.ok("file_create", **file, content="3", overwrite=True)
    assert (notes / file["path"]).read_text() == "3"
    assert "is a folder" in client.error("file_delete", slot="notes", path="new")
    client.ok("file_delete", **file)
    assert os.listdir(notes / "new/deep") == []
    assert "No such file" in client.error("file_delete", **file)


def test_search_and_grep(client, notes):
    assert client.ok("file_search", slot="notes", pattern=r"^d\.").startswith("[file] b/c/d.txt (4 B)\n\n")
    assert "No file" in client.ok("file_search", slot="notes", pattern="A.MD|^c$")
    assert client.ok("file_grep", slot="notes", pattern="two") == "a.md:2: two é\n\nShowing 1-1 of 1."
    assert client.ok("file_grep", slot="notes", pattern="two", recursive=True, offset=1).startswith(
        "b/c/d.txt:1: two\n"
    )
    assert client.ok("file_grep", slot="notes", pattern="^one$", path="a.md").startswith("a.md:1: one\n")
    (notes / "long").write_text("x" + "é" * 50_000 + "!")
    assert client.ok("file_grep", slot="notes", pattern="!").startswith("long:1: x" + "é" * 99 + "\n")
    assert "No line" in client.ok("file_grep", slot="notes", pattern="(é+)+$y")
    assert "not valid RE2" in client.error("file_grep", slot="notes", pattern="(?=x)")


def test_escapes(client, common, notes):
    (common.root / "secret").write_text("two secrets")
    (common.stored_notes / "link").symlink_to(common.root / "secret")
    extras = {
        "file_create": {"content": "x", "overwrite": True},
        "file_edit": {"old_string": "a", "new_string": "b"},
        "file_search": {"pattern": "."},
        "file_grep": {"pattern": "."},
    }
    for tool in (name for name in client.tools if name.startswith("file_")):
        for path, cause in (
            (str(common.root / "secret"), "absolute"),
            ("b/../../private/x", "leaves"),
            ("a\0", "NUL"),
        ):
            assert cause in client.error(tool, slot="notes", path=path, **extras.get(tool, {}))
    assert "leads out of its slot" in client.error("file_read", slot="notes", path="link")
    assert "secrets" not in client.ok("file_grep", slot="notes", pattern="two")
    client.ok("file_delete", slot="notes", path="link")
    assert (common.root / "secret").read_text() == "two secrets"


def test_mistakes_are_explained(client):
    assert "memory, notes, scratchpad" in client.error("file_list", slot="private")
    assert "now called `slot`" in client.error("file_list", folder="notes")
    assert "`path`: Field required" in client.error("file_read", slot="notes")
    assert "`limit`" in client.error("file_list", slot="notes", limit="many")
    assert "`replace`" in client.error("remember", text="x", replace="y")
    with pytest.raises(MCPError, match=r"no tool `file_move`.*file_list") as caught:
        client.error("file_move")
    assert caught.value.code == -32602


def test_parameters_that_mean_nothing(client, notes):
    plain = client.ok("file_list", slot="notes")
    assert client.ok("file_list", slot="notes", path="", recursive="", limit="", offset="") == plain
    assert client.ok("file_list", slot="notes", limit=-1, offset=-1, unknown=1) == plain
    assert client.ok("file_read", slot="notes", path="a.md", max_lines=-1, max_bytes="").endswith("three")
    assert json.loads(client.ok("remember", text="x", slot="", replaces=""))["slot"] == "missions/default"


def test_rows_start_at_the_folder_that_was_named(client, notes):
    (notes / "b/c/d.txt").write_text("\t  two\n")
    (notes / "b/wide.md").write_text("two", "utf-16")
    assert client.ok("file_search", slot="notes", pattern="txt", path="b").startswith("[file] c/d.txt (")
    assert client.ok("file_grep", slot="notes", pattern=r"^\s+two", path="b", recursive=True) == (
        "c/d.txt:1: two\n\nShowing 1-1 of 1. Paths start at b/."
        " Left out, not being UTF-8: 1 note, such as wide.md."
    )


def test_replies_carry_warnings_and_reasons(client, notes):
    assert "over the limit" in client.ok("file_create", slot="notes", path="big.md", content="x" * 9000)
    assert "protected" in client.error("file_create", slot="notes", path="lessons.md", content="x")
    client.ok("file_read", slot="notes", path="a.md")
    (notes / "a.md").write_text("the owner's")
    assert "changed by the owner" in client.error(
        "file_create", slot="notes", path="a.md", content="", overwrite=True
    )


def test_remember_and_use_skill(client, common, notes):
    assert json.loads(client.ok("remember", text="a\nfact", slot="notes"))["file_bytes"] == 22
    assert "warning" in json.loads(client.ok("remember", text="x" * 9000))
    assert "blank" in client.error("remember", text=" ")
    assert common.json("log", notes / "memory.md")[0]["run"] == "served"
    (common.memory / "skills/deploy.md").write_text("How to deploy")
    assert client.ok("use_skill", name="deploy") == "How to deploy"
    assert "There are: deploy" in client.error("use_skill", name="../memory")


def test_inside_a_sandbox(common):
    with connected(common, "run", "--id", "boxed", "--", "slotfs", "mcp") as client:
        client.ok("file_create", slot="scratchpad", path="a", content="boxed")
    assert (common.tree / "scratchpads/default/boxed/a").read_text() == "boxed"


def test_no_slots_no_tools(common):
    with connected(common, "mcp", "--mission", "empty") as client:
        assert client.tools == {}


def test_edit(client, notes):
    file, note = {"slot": "notes", "path": "unread.md"}, (notes / "a.md").rename(notes / "unread.md")
    client.ok("file_edit", **file, old_string="one\ntwo", new_string="1\n2")
    assert note.read_bytes() == "1\r\n2 é\nthree".encode()
    assert "more than once" in client.error("file_edit", **file, old_string="e", new_string="")
    assert "is not in" in client.error("file_edit", **file, old_string="four", new_string="")
    client.ok("file_read", **file)
    note.write_text("the owner's")
    assert "after you read it" in client.error("file_edit", **file, old_string="owner", new_string="")
    assert note.read_text() == "the owner's"


def test_a_grep_without_a_match_says_what_it_left_out(client, notes):
    assert "Subfolders were left out" in client.ok("file_grep", slot="notes", pattern="none")
    assert client.ok("file_grep", slot="notes", pattern="none", recursive=True) == "No line matches."


def test_the_opening_of_the_instructions_stands_alone(site):
    for number in range(40):
        (site.notes / f"{number}.md").write_text("x" * 9000)
    with connected(site, "mcp") as client:
        opening = client.instructions[:2048]
        assert all(name in opening for name in client.tools)
        assert "shared/notes/0.md is 9000 bytes" in opening
        assert "more warnings, which `context` has.\n" in opening

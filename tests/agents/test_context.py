import json


def test_one_text_by_every_route_run_and_mount(site):
    (site.memory / "lessons.md").write_text("- a lesson\n")
    (site.notes / "core.md").write_text("the core\n")
    site.slotfs("remember", "a fact")
    text = (site.tree / "context/default.md").read_text()
    assert text.index("a lesson") < text.index("the core") < text.index(") a fact")
    assert site.slotfs("context").stdout == site.run("cat /slots/CONTEXT.md").stdout == text
    site.slotfs("unmount")
    assert site.run("slotfs context").stdout == site.run("cat /slots/CONTEXT.md").stdout == text
    assert site.json("context")["text"] == text


def test_it_is_current_inside_a_live_run(site):
    agent = site.agent("r")
    assert "Stored notes" not in agent.sh("cat /slots/CONTEXT.md")
    (site.notes / "memory.md").write_text("just written\n")
    assert "> just written" in agent.sh("cat /slots/CONTEXT.md")
    (site.stored_notes / "memory.md").write_text("changed in the store\n")
    assert "> changed in the store" in agent.sh("cat /slots/CONTEXT.md")


def test_options(site):
    (site.work / "AGENTS.md").write_bytes(b"\xef\xbb\xbfHouse rules\r\nlast")
    (site.memory / "lessons.md").write_text("".join(f"- lesson {number}\n" for number in range(3000)))
    text = site.slotfs("context", "--include", "AGENTS.md", "--budget", "4KiB").stdout
    assert text.index("> House rules\n> last\n") < text.index("> - lesson 2999\n")
    assert 3500 < len(text.encode()) <= 4096
    paths = site.slotfs("context", "--paths-only").stdout
    assert "- memory/lessons.md" in paths
    assert "lesson 2999" not in paths
    assert "No such file" in site.slotfs("context", "--include", "none", status=2).stderr
    assert "8KiB" in site.slotfs("context", "--budget", "lots", status=2).stderr
    assert "cannot reach" in site.run("slotfs context --mission reader", status=1).stderr


def test_the_hook_form_fits_its_limit(site):
    for slot in (site.notes, site.memory):
        (slot / "memory.md").write_text("a line of memory\n" * 1000 + "the newest\n")
    output = json.loads(site.slotfs("context", "--format", "claude-hook").stdout)["hookSpecificOutput"]
    assert output["hookEventName"] == "SessionStart"
    assert 9000 < len(output["additionalContext"]) <= 10_000
    assert output["additionalContext"].count("the newest") == 2
    assert str(site.tree) in output["additionalContext"]


def test_skills_of_both_forms_are_listed(site):
    skills = site.memory / "skills"
    (skills / "deploy").mkdir()
    (skills / "deploy/SKILL.md").write_text(
        "---\nname: deploy\ndescription: >\n  Ship a\n  release\n---\nSteps"
    )
    (skills / "triage.md").write_text("\n# Sort incidents\n")
    (skills / "broken.md").write_bytes(b"---\ndescription: [unclosed\n---\nStill listed \xff")
    (skills / "no-skill").mkdir()
    assert [(s["name"], s["description"], s["path"]) for s in site.json("context")["skills"]] == [
        ("broken", "Still listed \ufffd", "skills/broken.md"),
        ("deploy", "Ship a release", "skills/deploy/SKILL.md"),
        ("triage", "Sort incidents", "skills/triage.md"),
    ]
    assert "- `deploy` (memory/skills/deploy/SKILL.md): Ship a release\n" in site.slotfs("context").stdout

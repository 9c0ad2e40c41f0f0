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
        ("broken", "[unclosed", "skills/broken.md"),
        ("deploy", "Ship a release", "skills/deploy/SKILL.md"),
        ("triage", "Sort incidents", "skills/triage.md"),
    ]
    assert "- `deploy` (memory/skills/deploy/SKILL.md): Ship a release\n" in site.slotfs("context").stdout


def test_other_notes_are_listed_and_then_their_folders(site):
    (site.memory / "plans").mkdir()
    (site.memory / "plans/q3.md").write_text("---\ndescription: What ships in autumn\n---\n# Q3\n")
    (site.notes / "vpn.md").write_text("intro\n## Reaching staging\n")
    (site.notes / "memory.md").write_text("a fact\n")
    (site.notes / "MEMORY.md").symlink_to("memory.md")
    text = site.slotfs("context").stdout
    assert "- memory/plans/q3.md: What ships in autumn\n- notes/vpn.md: Reaching staging\n" in text
    assert text.count("a fact\n") == 1
    for number in range(300):
        (site.store / f"memories/mission/default/plans/{number}.md").write_text(f"# Plan {number}\n")
    assert "- memory/plans/299.md: Plan 299\n" in site.slotfs("context").stdout
    assert "- memory/plans/: 301 notes\n" in site.slotfs("context", "--budget", "4KiB").stdout


def test_a_task_adds_passages_after_the_same_text(site):
    (site.notes / "vpn.md").write_text("Staging needs the VPN\n")
    plain, for_task = (site.slotfs("context", *task).stdout for task in ([], ["--for", "Deploy to staging"]))
    assert for_task.removeprefix(plain).endswith("\nnotes/vpn.md:1\n> Staging needs the VPN\n")
    assert for_task.startswith(plain)


def test_a_correction_in_the_middle_of_a_huge_note_is_not_cut_before_what_it_corrects(site):
    filler = "".join(f"- (2026-02-01) fact {number}\n" for number in range(9000))
    text = f"- (2026-01-01) Use npm\n{filler}- (2026-03-01) Use pnpm\n{filler.replace('fact', 'note')}"
    (site.memory / "memory.md").write_text(text)
    context = site.slotfs("context").stdout
    assert ("Use pnpm" in context, "Use npm" in context) == (True, False)


def test_a_long_note_whose_only_dated_bullet_is_far_from_its_end(site):
    plain = "".join(f"Line {number} of a pasted log\n" for number in range(20_000))
    (site.memory / "memory.md").write_text(f"The opening\n- (2026-01-01) Use pnpm\n{plain}")
    text = site.slotfs("context").stdout
    assert "> The opening\n" in text
    assert "> Line 19999 of a pasted log\n" in text

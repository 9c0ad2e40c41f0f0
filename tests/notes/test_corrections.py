import json

from tests.support.mcp_client import connected
from tests.support.site import SLOTFS, append
from tests.support.team import go_offline, go_online, joined


def facts(slot):
    return [line[15:] for line in (slot / "memory.md").read_text().splitlines() if line.startswith("- ")]


def test_a_correction_is_no_stale_write_and_no_reading_and_can_be_undone(site):
    site.slotfs("remember", "Use npm for installs")
    agent = site.agent("r")
    agent.sh("cat /slots/memory/memory.md")
    append(site.memory / "memory.md", "- (2026-01-01) The owner's")
    assert "Use npm for installs" in agent.sh("slotfs remember 'Use pnpm' --replaces npm")
    assert facts(site.memory) == ["The owner's", "Use pnpm"]
    assert agent.errno("(memory / 'memory.md').write_text('')") == "ESTALE"
    site.slotfs("remember", "Later")
    site.slotfs("undo", "--run", "r", "--yes")
    assert facts(site.memory) == ["Use npm for installs", "The owner's", "Later"]


def test_the_owner_forgets_and_takes_it_back(site):
    assert "No bullet" in site.slotfs("forget", "x", "--slot", "notes", status=1).stderr
    site.slotfs("remember", "Staging needs the VPN")
    said = site.slotfs("remember", "Staging no longer needs a VPN").stdout
    assert ") Staging needs the VPN\n" in said
    assert "--replaces" in said
    assert "close" not in site.json("remember", "Deploy on Mondays")
    assert site.slotfs("forget", "vpn", status=1).stderr.count("\n> - (") == 2
    site.slotfs("remember", " ", "--replaces", "Mondays", status=1)
    with open(site.memory / "memory.md", "r+"):
        assert "open for writing" in site.slotfs("forget", "Mondays", status=1).stderr
    run = site.json("forget", "needs", "the", "VPN")["run"]
    assert facts(site.memory) == ["Staging no longer needs a VPN", "Deploy on Mondays"]
    site.slotfs("undo", "--run", run, "--yes")
    assert len(facts(site.memory)) == 3


def test_the_tools_and_the_rules(site):
    site.configure('policy "shared/notes" { read_only = true }').slotfs(
        "remember", "fixed", "--slot", "notes"
    )
    with connected(site, "mcp") as client:
        client.ok("remember", text="Use npm here")
        assert json.loads(client.ok("remember", text="Use yarn here"))["close"][0].endswith("Use npm here")
        assert client.error("forget", words="here").count("\n> - (") == 2
        client.ok("remember", text="Use pnpm", replaces="npm")
        client.ok("forget", words="yarn")
        assert "read-only" in client.error("forget", words="fixed", slot="notes")
    assert facts(site.memory) == ["Use pnpm"]


def test_corrections_lose_no_line_among_other_writers(site, elsewhere):
    for place in (site, elsewhere):
        script = 'for n in {1..60}; do echo "- (2026-01-01) theirs $n" >>/slots/notes/memory.md; done'
        place.ask("remember", "--slot", "notes", "count 0")
        other = place.spawn(SLOTFS, "run", "--", "bash", "-ec", f"echo; {script}")
        other.stdout.readline()
        for number in range(20):
            place.ask("remember", "--slot", "notes", f"count {number + 1}", "--replaces", f"count {number}")
        assert other.wait(60) == 0
        assert sorted(facts(place.notes)) == sorted(["count 20", *(f"theirs {n}" for n in range(1, 61))])


def test_a_correction_changes_only_the_projects_memory_and_names_the_rest(site):
    site.slotfs("remember", "--slot", "notes", "I use npm for installs")
    named = "I use npm for installs [slot notes, memory.md]"
    assert named in site.slotfs("forget", "npm", status=1).stderr
    assert named in site.slotfs("remember", "Here npm is yarn", "--replaces", "npm").stdout
    assert facts(site.memory) == ["Here npm is yarn"]
    with connected(site, "mcp") as client:
        assert json.loads(client.ok("remember", text="Use bun", replaces="npm"))["elsewhere"][0].endswith(
            named
        )
        assert named in client.error("forget", words="npm")
        assert facts(site.memory) == ["Use bun"]
        assert facts(site.notes) == ["I use npm for installs"]
        client.ok("forget", words="npm", slot="notes")
    assert facts(site.notes) == []


def test_a_bullet_is_forgotten_in_a_note_of_over_a_mebibyte(site):
    filler = f"- (2026-01-01) {'filler ' * 100}\n" * 1600
    (site.memory / "memory.md").write_text(f"{filler}- (2026-01-02) Use npm\n")
    site.slotfs("forget", "npm")
    assert (site.memory / "memory.md").read_text() == filler


def test_a_blank_correction_leaves_a_bullet_that_waits_for_a_connection(team):
    machine = joined(team.machine())
    machine.slotfs("remember", "Sent already")
    go_offline(machine)
    machine.slotfs("remember", "Deploy by ftp")
    assert "blank" in machine.slotfs("remember", "--replaces", "ftp", "", status=1).stderr
    go_online(machine)
    assert facts(machine.memory) == ["Sent already", "Deploy by ftp"]

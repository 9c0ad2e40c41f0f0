import os

import pytest

from tests.support.site import eventually
from tests.support.team import joined
from tests.support.tokens import github_token, private_key

TOKEN = github_token()
CONFLICT = "<<<<<<< HEAD\n- Use npm\n=======\n- Use yarn\n>>>>>>> theirs\n"


def warned(site):
    return [(w["path"], w["line"], w.get("secret", w["kind"])) for w in site.status()["warnings"]]


@pytest.mark.parametrize(
    "script",
    [
        "mkdir d; printf '\\n%s' ${0::9} >d/a; echo ${0:9} >>d/a",
        "mkdir e; printf '\\n%s' $0 >e/a; ls; mv e d",
        "ls; cd ~/data/store/memories/shared/notes; mkdir d; printf '\\n%s' $0 >d/a",
    ],
    ids=["in two appends", "by a rename", "in the store"],
)
def test_a_secret_raises_a_warning_by_any_route_until_it_goes(site, script):
    site.call(["bash", "-ec", script, TOKEN], cwd=site.notes)
    assert warned(site) == [("d/a", 2, "GitHub token")]
    site.slotfs("unmount")
    assert "_WARNINGS.md" in os.listdir(site.mount().notes)
    site.sh("rm -r d", cwd=site.stored_notes)
    assert warned(site) == []


def test_the_warning_shows_everywhere_and_the_value_nowhere(site):
    key = private_key()
    (site.memory / "core.md").write_text("filler\n" * 9000 + key)
    (site.memory / "title.md").write_text(f"# {'x' * 280} {TOKEN}\n")
    (site.memory / "skills/s.md").write_text(f"Deploy with {TOKEN}")
    run = site.run(f"slotfs remember deploy with {TOKEN}; slotfs propose use {TOKEN}", "--id", "r")
    assert TOKEN in (site.memory / "memory.md").read_text()
    pages = ("_WARNINGS.md", ".slot/status", "../../README.md", "../../context/default.md")
    warnings = [run.stdout, run.stderr, site.slotfs("status").stdout]
    warnings += [(site.memory / page).read_text() for page in pages]
    for text in warnings:
        assert "missions/default/memory.md has a GitHub token on line 7. " in text
        assert "slotfs redact --text -" in text
    commands = ("recall deploy filler begin", "context --for deploy", "inbox", "runs r", "status", "tidy")
    others = [
        site.slotfs(*command.split(), *form).stdout for command in commands for form in ([], ["--json"])
    ]
    others.append(site.slotfs("remember", "deploy with care").stdout)
    others.append(site.slotfs("forget", "deploy", status=1).stderr)
    others.append(site.slotfs("retro", "r", "--", "sh", "-c", "cat >&2").stderr)
    assert "deploy with [a GitHub token, masked]" in others[0]
    for text in warnings + others:
        assert TOKEN[:14] not in text
        assert key.split("\n")[3] not in text


def test_a_policy_or_a_mark_turns_it_off(site):
    (site.memory / "core.md").write_text(f"{TOKEN} slotfs:allow")
    (site.notes / "core.md").write_text(TOKEN)
    assert site.slotfs("context").stdout.count(TOKEN) == len(warned(site)) == 1
    site.configure('policy "shared/notes" { scan_secrets = false }')
    assert (site.slotfs("context").stdout.count(TOKEN), warned(site)) == (2, [])


def test_a_conflict_is_a_warning_and_no_fact(site):
    (site.stored_notes / "memory.md").write_text(f"- before\n{CONFLICT}- after\n")
    assert warned(site) == [("memory.md", 2, "conflict")]
    context = site.slotfs("context", "--for", "yarn").stdout
    assert [word in context for word in ("> - before", "Use npm", "Use yarn", "> - after")] == [1, 0, 0, 1]
    assert site.json("recall", "after")["hits"][0]["last_line"] == 7


def test_a_remote_memory_warns_of_its_own_writes_and_of_what_agents_start_with(team):
    here, there = joined(team.machine()), joined(team.machine())
    here.configure(here.backends + "policy { scan_secrets = false }")  # Or the writes would be refused.
    for name in ("memory.md", "other.txt"):
        (here.notes / name).write_text(TOKEN)
    here.configure(here.backends)
    assert [path for path, *_ in warned(here)] == ["memory.md", "other.txt"]
    eventually(lambda: warned(there) == [("memory.md", 1, "GitHub token")])

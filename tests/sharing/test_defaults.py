"""What a team's memory does not send, take over or lose on default settings."""

import pytest

from backends.postgres.keys import keys_in
from tests.support.history import contents
from tests.support.postgres import PASSWORD
from tests.support.site import SLOTFS, append, eventually, files_holding, refused
from tests.support.team import go_offline, go_online, history, joined, opened_bytes, text

TOKEN = "ghp_" + "aB3x" * 9
SHOP = "missions/shop"


def shared(team, owner, *options):
    """Returns what `share` said, and a function by which another machine joins."""
    url = team.server.url(team.database)
    said = owner.slotfs("share", "--url", url, *options).stdout
    key = next(owner.config.glob("keys/*.key")).read_text()
    return said, lambda site, **more: site.slotfs("join", SHOP, "--url", url, input=key, **more)


@pytest.fixture
def owner(team):
    (site := team.stranger()).slotfs("init", "shop")
    return site


def test_share_keeps_the_past_on_this_machine(team, owner):
    owner.sh("echo lease > private; rm private; echo old > f; echo new > f", cwd=owner.tree / SHOP)
    owner.sh("exec 3> draft; rm draft; echo unnamed >&3", cwd=owner.tree / SHOP)
    owner.slotfs("reject", owner.json("propose", "A bad idea")["id"])
    before = owner.json("log", f"{SHOP}/f")
    _, join = shared(team, owner)
    assert owner.json("log", f"{SHOP}/f") == before
    join(mate := team.stranger())
    assert {(one["path"], one["action"]) for one in history(mate, SHOP)} == {
        ("f", "found"),
        ("memory.md", "found"),
        ("skills", "found"),
    }
    assert team.sql("SELECT id FROM slotfs_records WHERE kind = 'proposal'") == []
    assert files_holding(owner.store / ".slotfs", b"lease") == []
    owner.slotfs("restore", f"{SHOP}/private")
    assert text(owner.tree / SHOP / "private") == "lease\n"


@pytest.mark.parametrize("options", [(), ("--history",)])
def test_share_holds_back_a_known_secret_and_says_so(team, owner, options):
    for fact in ("Before", f"My token is {TOKEN}", "After"):
        owner.slotfs("remember", fact)
    (owner.tree / SHOP / "env.md").write_text(f"token: {TOKEN}\n")
    said, join = shared(team, owner, *options)
    assert said.count("stays on this machine") == 2
    join(mate := team.stranger())
    memory = mate.tree / SHOP
    assert [line.split()[-1] for line in text(memory / "memory.md").splitlines()[-2:]] == ["Before", "After"]
    assert not (memory / "env.md").exists()
    assert TOKEN.encode() not in b"".join(contents(memory, "memory.md") + contents(memory, "env.md"))
    assert TOKEN in text(owner.store / "memories/mission/shop/env.md")


@pytest.mark.parametrize("options", [(), ("--history",)])
def test_a_known_secret_in_a_name_or_a_symlink_is_neither_shared_nor_written(team, owner, options):
    memory = owner.tree / SHOP
    owner.sh(
        f"mkdir {TOKEN}; echo x >{TOKEN}/a; ln -s {TOKEN} link; echo y >{TOKEN}.md; mv *x.md f", cwd=memory
    )
    said, join = shared(team, owner, *options)
    assert said.count("stays on this machine") == 3
    for command in ("echo z >", "mkdir", "mv f", "ln -s"):
        script = f"{command} {TOKEN}" + " link" * command.startswith("ln")
        assert "not permitted" in owner.sh(script, cwd=memory, status=1).stderr
    join(mate := team.stranger())
    assert text(mate.tree / SHOP / "f") == "y\n"
    assert TOKEN not in str(history(mate, SHOP))
    assert not (mate.tree / SHOP / "link").is_symlink()


def test_share_sends_every_file_that_is_not_personal(team, owner):
    owner.configure('policy { personal = ["drafts/", "!/auto-memory/claude/team.md"] }')
    owner.sh(
        "mkdir -p auto-memory/claude; touch drafts auto-memory/claude/{team,user}.md", cwd=owner.tree / SHOP
    )
    shared(team, owner)
    assert [path.name for path in (owner.tree / SHOP / "auto-memory/claude").iterdir()] == ["team.md"]
    assert (owner.tree / SHOP / "drafts").exists()


def test_a_write_with_a_known_secret_is_refused_where_a_shell_hears_it(team, a):
    (a.notes / "f.md").write_text("kept\n")
    for script in (f"echo {TOKEN} > f.md", f"printf {TOKEN} > new.md", f"echo {TOKEN} >> f.md"):
        assert "not permitted" in a.sh(script, cwd=a.notes, status=1).stderr
    with open(a.notes / "f.md", "wb", 0) as file:
        for part in (TOKEN[:20], TOKEN[20:]):
            file.write(part.encode())
        with refused("EPERM"):
            file.close()
    assert "slotfs:allow" in a.slotfs("remember", TOKEN, status=1).stderr
    assert "others can read this memory" in text(a.notes / ".slot/status")
    go_offline(a)
    assert "slotfs:allow" in a.slotfs("remember", TOKEN, status=1).stderr
    go_online(a)
    assert text(a.notes / "f.md") == "kept\n"
    assert not (a.notes / "new.md").exists()
    assert TOKEN.encode() in contents(a.notes, "f.md")
    history(b := joined(team.machine()))
    assert TOKEN.encode() not in opened_bytes(team, b)
    append(b.notes / "f.md", f"{TOKEN} slotfs:allow\n")


def test_a_known_secret_in_a_proposal_or_in_utf16_does_not_reach_the_database(team, owner):
    owner.slotfs("propose", f"Log in with {TOKEN}")
    (owner.tree / SHOP / "wide.md").write_text(f"- {TOKEN}\n", "utf-16")
    shared(team, owner)
    assert not (owner.tree / SHOP / "wide.md").exists()
    with refused("EPERM"):
        (owner.tree / SHOP / "wide.md").write_text(f"- {TOKEN}\n", "utf-16")
    assert "slotfs:allow" in owner.slotfs("propose", f"Use {TOKEN}", status=1).stderr
    (keys,) = keys_in(next(owner.config.glob("keys/*.key")).read_text(), SHOP, "")
    ((sealed,),) = team.sql("SELECT sealed FROM slotfs_records WHERE kind = 'proposal'")
    assert TOKEN.encode() not in keys.unseal(sealed, b"proposal")


def test_a_note_whose_secret_the_team_has_already_can_be_edited(team, a, b):
    a.configure(a.backends + "policy { scan_secrets = false }")
    (a.notes / "f.md").write_text(f"{TOKEN}\nold\n")
    eventually((b.notes / "f.md").exists)
    (b.notes / "f.md").write_text(f"{TOKEN}\nnew\n")
    b.sh("sed -i s/new/newer/ f.md", cwd=b.notes)
    assert text(b.notes / "f.md").endswith("newer\n")


def test_redact_and_forget_reach_what_waits(a):
    a.slotfs("remember", "Sent already")
    go_offline(a)
    for fact in ("The door code is plum7788", "Deploy by ftp", "Lunch is at noon"):
        a.slotfs("remember", fact)
    assert "memory.md" in a.slotfs("redact", "--text", "-", "--dry-run", input="plum7788").stdout
    a.slotfs("redact", "--text", "-", "--yes", input="plum7788", status=1)
    a.slotfs("forget", "lunch")
    a.slotfs("remember", "--replaces", "ftp", "Deploy by CI")
    assert "cannot be reached" in a.slotfs("forget", "Sent already", status=1).stderr
    go_online(a)
    facts = [line.partition(") ")[2] for line in text(a.memory / "memory.md").splitlines()[-3:]]
    assert facts == ["Sent already", "The door code is [REDACTED]", "Deploy by CI"]


def test_a_forgotten_bullet_that_had_landed_unanswered_is_taken_out(a):
    a.relay.hold(b"INSERT 0 1")
    writer = a.spawn(SLOTFS, "remember", "zebra")
    eventually(lambda: a.relay.is_holding)
    go_offline(a)
    a.relay.release()
    writer.wait(20)
    a.slotfs("forget", "zebra")
    go_online(a)
    assert [one["action"] for one in history(a, "missions/default/memory.md")] == ["found", "append", "write"]
    assert "zebra" not in text(a.memory / "memory.md")


def test_join_takes_over_no_project_of_the_same_name(team, owner):
    _, join = shared(team, owner)
    mate = team.stranger()
    mate.sh("mkdir ~/side; cd ~/side; slotfs init shop; slotfs propose 'Side business'")
    assert "--rename" in join(mate, status=1).stderr
    assert "--rename" in join(mate, cwd=mate.root, status=1).stderr
    mate.sh("cd ~/side; slotfs reject $(slotfs inbox --json | grep -oE '[0-9a-f]{12}' | head -n1)")
    mate.slotfs("project", "shop", "--rename", "side")
    join(mate)
    assert owner.json("inbox")["proposals"] == []


def test_join_inside_a_repository_that_only_has_the_name_is_refused(team):
    owner, mate = team.stranger(), team.stranger()
    for site, subject in ((owner, "ours"), (mate, "mine")):
        site.sh(
            f"git init -q; git -c user.name=t -c user.email=t@example.com commit --allow-empty -m {subject}"
        )
        site.slotfs("init", "shop")
    _, join = shared(team, owner)
    assert "--rename" in join(mate, status=1).stderr


def test_join_gives_the_teams_memory_to_a_folder_that_has_a_project_of_another_name(team, owner):
    owner.slotfs("remember", "The team's fact")
    _, join = shared(team, owner)
    (mate := team.stranger()).slotfs("remember", "My own fact")
    assert "slotfs context --mission work" in join(mate).stdout
    assert "The team's fact" in mate.slotfs("context").stdout
    assert "My own fact" in mate.slotfs("context", "--mission", "work").stdout
    mate.slotfs("unmount")
    assert "The team's fact" in mate.slotfs("context").stdout


def test_a_block_without_create_makes_nothing(team):
    a = team.machine()
    a.configure(a.backends.replace("create = true", ""))
    assert "create = true" in a.slotfs("context", "--require-memory", status=1).stderr
    assert team.sql("SELECT to_regclass('slotfs_slots')") == [(None,)]


def test_retention_is_that_of_the_machine_that_made_the_memory_until_another_takes_it_over(team, a, b):
    a.run("echo one > /slots/notes/f", "--id", "r")
    (a.notes / "f").write_text("two\n")
    b.configure(b.backends + 'policy { history_keep = "1ms" }').slotfs("sweep")
    assert len(history(a)) == 2
    b.slotfs("share", "notes", "--history")
    a.slotfs("sweep")
    assert len(history(a)) == 1


def test_every_machine_knows_that_a_runs_versions_have_expired(team, a):
    a.run("cd /slots/notes; echo one > f; echo one > g", "--id", "r")
    (a.notes / "f").write_text("one\ntwo\n")
    a.configure(a.backends + 'policy { history_keep = "1ms" }').slotfs("sweep")
    assert "history_keep" in joined(team.machine()).slotfs("undo", "--run", "r", "--yes", status=1).stderr


def test_one_memorys_variables_are_not_anothers(team, owner):
    url = f"postgresql://team@127.0.0.1/{team.database}"
    own = owner.env | {"PGPORT": str(team.server.port), "PGPASSWORD": PASSWORD}
    owner.slotfs("share", "--url", url, env=own)
    others = owner.env | {"PGDATABASE": "absent", "PGOPTIONS": "-c search_path=absent", "PGPASSWORD": "wrong"}
    key = next(owner.config.glob("keys/*.key")).read_text()
    owner.slotfs(
        "join", "shared/other", "--url", team.server.url(team.database), env=others, input=key, status=1
    )
    owner.slotfs("mount", env=others)
    owner.crash()
    owner.slotfs("context", "--require-memory")
    owner.slotfs("unmount")
    owner.slotfs("context", "--require-memory", env=others | {"PGPASSWORD": PASSWORD})
    assert PASSWORD not in text(owner.config / "team-shop.hcl")


def test_variables_that_are_given_during_an_outage_do_not_replace_those_that_work(a):
    go_offline(a)
    a.slotfs("mount", env=a.env | {"TEAM_DB": a.env["TEAM_DB"].replace(PASSWORD, "wrong")})
    a.relay.refuses = False
    eventually(lambda: not a.status()["problems"], 20)


@pytest.mark.parametrize("table", ["slots", "entries", "versions"])
@pytest.mark.parametrize("policy", [None, "false"])
def test_row_level_security_is_named(team, a, table, policy):
    team.sql(f"ALTER TABLE slotfs_{table} ENABLE ROW LEVEL SECURITY")
    if policy:
        team.sql(f"CREATE POLICY only_ours ON slotfs_{table} USING ({policy})")
    b = team.machine(user=team.role("ALL"))
    assert "Row-level security" in b.slotfs("remember", "x", status=1).stderr


def test_a_policy_that_shows_all_rows_is_no_obstacle(team, a):
    team.sql(
        "ALTER TABLE slotfs_slots ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON slotfs_slots USING (true)"
    )
    joined(team.machine(user=team.role("ALL"))).slotfs("remember", "x")


@pytest.mark.parametrize("count", [0, 999])
def test_a_count_of_changes_that_was_reset_is_no_obstacle(team, a, b, count):
    (a.notes / "f").write_text("one")
    a.slotfs("unmount")
    team.sql(f"UPDATE slotfs_slots SET sequence = {count}")
    joined(a)
    (a.notes / "f").write_text("two")
    (b.notes / "f").write_text("three")
    assert contents(a.notes, "f") == contents(b.notes, "f") == [b"one", b"two", b"three"]


def test_a_count_that_was_reset_does_not_let_share_replace_what_the_team_has_written(team, owner):
    _, join = shared(team, owner)
    owner.slotfs("remember", "Later")
    owner.slotfs("unmount")
    team.sql("UPDATE slotfs_slots SET sequence = (SELECT min(sequence) FROM slotfs_changes)")
    (owner.config / "team-shop.hcl").unlink()
    assert "slotfs join" in owner.slotfs("share", "--url", team.server.url(team.database), status=1).stderr
    join(owner)
    assert "Later" in text(owner.tree / SHOP / "memory.md")

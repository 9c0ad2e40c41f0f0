import json
import re

from policy.units import show_time
from tests.conversations.homes import Home, claude


def test_import_takes_this_project_or_all_and_a_dry_run_changes_nothing(site):
    home = Home(site.root)
    home.store.anchor.close()
    shop, bank = site.root / "shop", site.root / "bank"
    for folder in (shop, bank):
        site.call(["git", "init", "-q", folder])
        home.claude(claude(f"in {folder.name}", cwd=f"{folder}/gone", timestamp=None), name=folder.name)
    site.undeclare_work()
    assert "Would import 1 conversation." in site.slotfs("import", "--dry-run", cwd=shop).stdout
    assert not [*site.config.glob("project-*"), *site.store.glob("conversations")]

    (page,) = site.json("import", cwd=shop)["new"]
    day = show_time((site.store / "conversations" / page).stat().st_mtime)[:10]
    assert page == f"shop/{day}-in-shop-shop.md"
    assert not list(site.config.glob("project-bank*"))
    home.claude(claude("in a plain folder", cwd=str(site.work), timestamp=None), name="plain")
    home.claude(claude("in no folder", cwd=f"{site.root}/deleted", timestamp=None), name="none")
    done = site.slotfs("import", "--all")
    assert done.stdout == "Imported 2 conversations\n"
    assert f"make {site.root}/deleted anew" in done.stderr
    assert list(site.store.glob("conversations/work/*"))
    assert list(site.store.glob("conversations/bank/*"))
    assert "Only the owner" in site.run("slotfs import", status=1).stderr


def test_a_runs_conversation_is_imported_and_what_it_forges_reaches_no_other_project(site):
    shop, bank = site.root / "shop", site.root / "bank"
    transcripts = site.root / ".claude/projects" / re.sub("[^a-zA-Z0-9]", "-", str(shop))
    for folder in (shop, bank):
        folder.mkdir()
        site.slotfs("init", cwd=folder)
    records = {one.name: json.dumps(claude("hello", cwd=str(one), timestamp=None)) for one in (shop, bank)}
    writes = (f"echo '{record}' > {transcripts}/{name}.jsonl\n" for name, record in records.items())
    (program := shop / "claude").write_text(f"#!/bin/sh\nmkdir -p {transcripts}\n" + "".join(writes))
    program.chmod(0o755)
    site.slotfs("run", "--id", "one", "--", program, cwd=shop)
    assert "- Run: `one`" in next(site.store.glob("conversations/shop/*")).read_text()
    site.slotfs("import", "--all")
    assert not (site.store / "conversations/bank").exists()

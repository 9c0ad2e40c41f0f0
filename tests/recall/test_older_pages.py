from fsmount.conversations.pages import Head, page_name, render_head
from tests.context.test_hooks import Program


def test_a_password_that_an_older_import_kept_reaches_no_prompt(site):
    program, said = Program(site), "Grafana password Tr0ub4dor-7731x opens the dashboard"
    program.start()
    head = Head(said, "Codex", "abcdefgh-1", started=1.79e9, ended=1.79e9)
    (folder := site.store / "conversations/shop").mkdir(parents=True, exist_ok=True)
    turns = f"\n## User, 2026-09-21 14:13 UTC\n\n> {said}\n"
    (folder / page_name(head)).write_text(render_head(head) + turns)
    replies = [
        site.slotfs("recall", "--mission", "shop", "grafana").stdout,
        program.text("SessionStart", source="compact"),
        program.ask("Add a panel to the grafana dashboard"),
    ]
    for reply in replies:
        assert "Grafana password [a password, masked]" in reply
        assert "tr0ub4dor" not in reply.lower()
    assert len(list(folder.glob(replies[-1].partition("conversations/")[2].partition(":")[0]))) == 1

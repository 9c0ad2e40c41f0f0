import pytest

from tests.programs.real.rig import HEADLESS
from tests.support.site import SLOTFS, eventually, files_holding
from tests.support.tokens import github_token

ARGUMENTS = {"gemini": ["--", "-m", "gemini-2.5-pro"]}


@pytest.mark.parametrize("name", HEADLESS)
def test_a_long_note_goes_through_tidy_accept_redact_and_undo(rig, name):
    token, note = github_token(), rig.memory / "memory.md"
    facts = "".join(
        f"- (2026-01-01) Service {number} is deployed from its own CI pipeline\n" for number in range(60)
    )
    correction = "- (2026-02-01) Use pnpm, not npm\n"
    old = f"- (2026-01-01) Use npm\n{facts * 4}- (2026-01-02) The key is {token}\n{correction}"
    note.write_text(old)
    assert len(old) > 15_000
    assert [warning["kind"] for warning in rig.status()["warnings"]] == ["oversize", "secret"]

    rewrite = {"slot": "memory", "path": "memory.md", "content": correction, "overwrite": True}
    rig.script(["edit", "/slots/memory/services.md", facts], ["mcp", "slotfs", "file_create", rewrite])
    tidying = rig.spawn(*rig.isolated(SLOTFS, "tidy", "--agent", name, *ARGUMENTS.get(name, ())))
    eventually(lambda: rig.requests, 120)
    rig.run("slotfs remember Releases wait for the backup")
    assert "Proposed" in tidying.communicate(timeout=200)[0]
    assert "memory/memory.md:62: equal to memory.md:2" in rig.requests[0]
    assert not any(token in request for request in rig.requests)

    (proposal,) = rig.json("inbox")["proposals"]
    rig.slotfs("accept", proposal["id"])
    rig.slotfs("redact", "--text", "-", "--yes", input=token)
    added = note.read_text().splitlines(keepends=True)[-1]
    assert added.endswith("Releases wait for the backup\n")
    assert (rig.memory / "services.md").read_text() + note.read_text() == facts + correction + added
    assert rig.status()["warnings"] == files_holding(rig.store, token.encode()) == []

    rig.slotfs("undo", "--run", proposal["run"], "--yes")
    assert note.read_text() == old.replace(token, "[REDACTED]") + added

import pytest

from fsmount.conversations.pages import parse_head
from tests.conversations.homes import assert_is_the_scripted_conversation, calls, dialogue
from tests.programs.real.conversing import ALLOW, INJECTED, converse
from tests.programs.real.model import ANSWER
from tests.programs.real.rig import BEFORE_PROMPT, HEADLESS


def pages_of(rig, mission):
    return [path.read_text() for path in rig.store.glob(f"conversations/{mission}/*")]


@pytest.mark.parametrize("name", BEFORE_PROMPT)
def test_a_conversation_is_imported_as_it_goes_on(rig, name):
    project = rig.project("shop")
    for step, _ in enumerate(converse(rig, name, project)):
        assert step or INJECTED in rig.requests[0]
        assert not rig.json("import", cwd=project)["problems"]
    assert_is_the_scripted_conversation(name, pages_of(rig, "shop"), project)


@pytest.mark.parametrize("name", HEADLESS)
def test_agent_imports_its_conversation_without_our_context(rig, name):
    rig.drive(name, rig.project("shop"), flags=["--id", "work"])
    assert "# Memory of mission" in rig.requests[0]
    (page,) = pages_of(rig, "shop")
    assert dialogue(page) == [("user", "Do the work"), ("agent", ANSWER)]
    assert parse_head(page).runs == ("work",)


@pytest.mark.parametrize("name", BEFORE_PROMPT)
def test_a_failed_call_and_a_failed_request_are_marked(rig, name):
    project = rig.project("shop")
    rig.script(["shell", "ls nowhere"], ["error", 429 if name in ("claude", "codex") else 400, "No more"])
    rig.ask(name, project, "Look", *ALLOW[name], status=None)
    rig.json("import", cwd=project)
    failed, *rest = calls(pages_of(rig, "shop")[0])
    assert "`ls nowhere` (failed: `ls: cannot access" in failed, rig.results
    # Headless, Gemini CLI keeps no record of the error.
    assert [line.partition(":")[0] for line in rest] == ["Cut off"] * (name != "gemini")

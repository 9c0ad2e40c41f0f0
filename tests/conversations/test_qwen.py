"""Qwen Code's records that a scripted model cannot bring about."""

from tests.conversations.homes import SHOP, TIME

ID = "37ba397f-1db8-4ec3-8fb5-c767360dddcb"


def page_of(home, *records):
    common = {"sessionId": ID, "cwd": SHOP, "timestamp": TIME, "version": "0.24.4"}
    lines = (common | {"uuid": str(number)} | record for number, record in enumerate(records))
    home.append(f".qwen/projects/any/chats/{ID}.jsonl", *lines)
    home.take()
    return home.pages()[0]


def user(*texts, **fields):
    return {"type": "user", "message": {"parts": [{"text": text} for text in texts]}, **fields}


def exchange(tool, arguments, response, shown=None):
    call, reply = (
        {"id": "c", "name": tool, "args": arguments},
        {"id": "c", "name": tool, "response": response},
    )
    yield {"type": "assistant", "message": {"parts": [{"functionCall": call}]}}
    parts = [{"functionResponse": reply}]
    yield {"type": "tool_result", "message": {"parts": parts}, "toolCallResult": {"resultDisplay": shown}}


def test_only_what_the_user_typed_is_theirs(home):
    hooked = "<qwen:user-prompt-submit-context>\nfrom a hook\n</qwen:user-prompt-submit-context>"
    meanwhile = user("wrapped", subtype="mid_turn_user_message", systemPayload={"displayText": "Use tabs"})
    page_of(home, user("Fix it", hooked), user("a timer's", subtype="cron"), meanwhile)
    assert home.said() == ["Fix it", "Use tabs"]


def test_a_title_or_an_id_that_is_no_text_costs_nothing_else(home):
    untitled = {"type": "system", "subtype": "custom_title", "systemPayload": {"customTitle": None}}
    page_of(home, user("Fix it"), untitled, user("Use tabs", uuid=7))
    assert home.said() == ["Fix it", "Use tabs"]


def test_an_answer_is_kept_with_its_question(home):
    shown = {"answers": [{"question": "Which rounding?", "answer": "Half up"}]}
    asked = exchange(
        "ask_user_question", {"questions": [{"question": "Which rounding?"}]}, {"output": "x"}, shown
    )
    assert "(answer)\n\n> Half up" in page_of(home, user("Round it"), *asked)


def test_a_refusal_is_marked_and_keeps_its_words(home):
    refused = exchange(
        "run_shell_command", {"command": "rm a"}, {"error": "[Operation Cancelled] Reason: Keep a"}
    )
    page = page_of(home, user("Tidy up"), *refused)
    assert "`rm a` (refused)" in page
    assert "(refusal)\n\n> Keep a" in page


def test_its_own_name_is_the_title(home):
    named = {"type": "system", "subtype": "custom_title", "systemPayload": {"customTitle": "Rounding"}}
    assert page_of(home, user("Go"), named).startswith("# Rounding\n")

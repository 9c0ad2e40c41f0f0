"""What the programs' tools are for, and what their arguments say. Programs share many names and shapes."""

import re
from typing import Any

ASKING = ("AskUserQuestion", "request_user_input", "ask_user", "ask_user_question", "question")
PLANNING = ("ExitPlanMode", "exit_plan_mode", "plan_exit")
REPORTING = ("task_complete", "ReportFindings")
DELEGATING = ("Agent", "agent", "Task", "task", "invoke_agent", "delegate_to_agent", "read_agent")
BOOKKEEPING = (
    *("TodoWrite", "TodoRead", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskOutput", "BashOutput"),
    *("ToolSearch", "EnterPlanMode", "ListAgents", "ScheduleWakeup"),
    *("update_plan", "tool_search", "write_stdin", "wait", "wait_agent", "close_agent", "list_agents"),
    *("write_todos", "update_topic", "enter_plan_mode", "todo_write", "todowrite", "todoread", "plan_enter"),
    *("report_intent", "update_todo", "read_bash", "list_bash", "read_agent"),
)
_SUBJECTS = (
    *("command", "cmd", "file_path", "filePath", "absolute_path", "notebook_path", "pattern", "path"),
    *("dir_path", "url", "query", "description", "prompt", "message", "skill", "input", "patchText"),
)
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)
# While it plans, Gemini CLI takes a bare name for one in its folder of plans.
_PLAN_FILE = re.compile(r"(?:(?:^|/)(?:plans/[^/]+|plan)|^[^/]+)\.md$")


def subject_of(tool: str, arguments: Any) -> tuple[str, str]:
    """The tool's name, and its command or path. Never the content that it writes."""
    if isinstance(arguments, dict):
        names = ("name",) if tool in ("skill", "activate_skill") else ()
        arguments = _first(arguments, *_SUBJECTS, *names)
    if isinstance(arguments, list):
        is_script = len(arguments) == 3 and arguments[1] in ("-c", "-lc")
        arguments = arguments[2] if is_script else " ".join(map(str, arguments))
    subject = arguments.strip() if isinstance(arguments, str) else ""
    if "*** Begin Patch" in subject[:200]:
        return "apply_patch", " ".join(_PATCHED.findall(subject))
    return tool, subject


def questions_in(arguments: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Each with its choices, and the keys under which a program may have put its answer."""
    found = []
    for number, one in enumerate(arguments.get("questions") or [arguments]):
        question = str(_first(one, "question", "message"))
        choices = [
            ": ".join(filter(None, (choice.get("label"), choice.get("description"))))
            if isinstance(choice, dict)
            else str(choice)
            for choice in _first(one, "options", "choices")
        ]
        text = "\n".join([question, *(f"- {choice}" for choice in choices)])
        found.append((text, [question, str(one.get("id")), str(number)]))
    return found


def report_in(arguments: dict[str, Any]) -> str:
    findings = (f"- {one.get('file')}: {one.get('summary')}" for one in arguments.get("findings") or ())
    return str(arguments.get("summary") or "\n".join(findings))


def plan_after(plan: str, subject: str, arguments: dict[str, Any]) -> str:
    """The plan that is being drafted in a file, after a call. The call that puts it up may only name that."""
    if not _PLAN_FILE.search(subject[-300:]):
        return plan
    if old := _first(arguments, "old_string", "oldString", "old_str"):
        return plan.replace(old, _first(arguments, "new_string", "newString", "new_str"), 1)
    return str(_first(arguments, "content", "file_text") or plan)


def _first(arguments: dict[str, Any], *names: str) -> Any:
    return next((arguments[name] for name in names if arguments.get(name)), "")

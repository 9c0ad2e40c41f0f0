"""What a program's hooks can do, and the form of their input and output."""

import base64
import hashlib
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Moment = Literal["start", "prompt", "turn", "compact", "end", "tool", "result", "failure", "subagent"]
"""`turn` is the end of one. `tool` comes before a call, and says whose that is. `result` comes after a call,
or `failure` if the program has an event for that. `subagent` is the start of one."""
AT_A_CALL: Sequence[Moment] = ("tool", "result", "failure")
WITHIN_A_TURN: Sequence[Moment] = (*AT_A_CALL, "subagent")
USUAL_EVENTS: dict[Moment, str] = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "turn": "Stop",
    "end": "SessionEnd",
    "result": "PostToolUse",
    "failure": "PostToolUseFailure",
    "subagent": "SubagentStart",
}
_ON_EVERY_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


class Reply(NamedTuple):
    """What a hook has to say. Any part may be empty."""

    context: str = ""
    passages: str = ""
    notice: str = ""
    """For the user. The rest is for the model."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.context, self.passages)))


def _usual_entry(line: str, timeout: int) -> dict[str, object]:
    return {"hooks": [{"type": "command", "command": line, "timeout": timeout}]}


def _usual_form(event: str | None, reply: Reply) -> Mapping[str, object]:
    added = {"hookEventName": event, "additionalContext": reply.text}
    return {"hookSpecificOutput": reply.text and added, "systemMessage": reply.notice}


class Hooks(NamedTuple):
    """A program's hooks. The default forms are Claude Code's, which most others have copied."""

    file: str
    """In the program's folder: where `setup` puts them."""
    events: Mapping[Moment, str] = USUAL_EVENTS
    """The program's names for the moments that we hook."""
    matchers: Mapping[Moment, str] = {}
    """The tools that need the hook, as a regular expression: those that open a file or run a command."""
    entry: Callable[[str, int], dict[str, object]] = _usual_entry
    """Makes a hook's entry in the settings, from its shell line and its time-out in seconds."""
    form: Callable[[str | None, Reply], Mapping[str, object]] = _usual_form
    """Makes the fields of what a hook prints, from its event and the reply."""
    rewrites: Mapping[Moment, Callable[[Mapping[str, Any], str], Mapping[str, object]]] = {}
    """In place of `form`, where text has to be added to what the hook was given. Takes these two."""
    budget: int = 64 * 1024
    """The most bytes that one hook may give."""
    takes_text_at_start: bool = True
    """If not, the context comes with a prompt."""
    keeps_first_context: bool = False
    """Whether a conversation that `agent` resumes keeps its old context, so a hook must bring the new."""
    shares_context: bool = False
    """Whether its subagents have the context that `agent` has given it."""
    misses_subagents: bool = False
    """Whether some subagents can be given no text at their start. They get it after their first call."""
    tells_failure: bool = True
    """Whether a hook learns that a command has failed: by the moment, or by an exit code in the output."""
    has_login_shell: bool = False
    """Whether its shell sets PATH anew, so that a hook cannot know what is on it."""
    variables: Sequence[str] = ()
    """Those that hold the conversation's id, or a subagent's, in the program's shell."""
    compaction_mark: str = ""
    """If no hook follows a compaction: a text that each one leaves on a line of the transcript."""

    def output(self, moment: Moment, reply: Reply, given: Mapping[str, Any] = {}) -> dict[str, object]:
        """The JSON that a hook prints."""
        if moment in self.rewrites:
            return dict(self.rewrites[moment](given, reply.text)) if reply.text else {}
        return {name: value for name, value in self.form(self.events.get(moment), reply).items() if value}

    def command_in(self, commands: Sequence[str]) -> str:
        """What its shell knows slotfs by. `commands` are the hook's own, and those on the hook's PATH."""
        is_found = any(not self.has_login_shell or os.path.dirname(c) in _ON_EVERY_PATH for c in commands[1:])
        return "slotfs" if is_found or not commands else shlex.quote(commands[0])


def conversation_in(given: Mapping[str, Any]) -> str:
    """Its id, from a hook's input. For a subagent, that of what has started it. Empty if there is none."""
    names = ("parentAgentId", "session_id", "sessionId", "conversation_id")
    found = next(filter(None, map(given.get, names)), "")
    return found if isinstance(found, str) and len(found) <= 200 else ""


def subagent_in(given: Mapping[str, Any]) -> str:
    """Its id, if the hook is a subagent's."""
    return str(given.get("agent_id") or given.get("agentId") or "")[:200]


def host_in(given: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The program that runs the hook, if that is not the one whose settings have it; and its folder."""
    folder = given.get("cwd") or given.get("workspace_roots")
    folder = folder[0] if folder and isinstance(folder, list) else folder
    # Cursor reads Claude Code's settings, and Codex copies them.
    is_codex = os.path.basename(str(given.get("transcript_path"))).startswith("rollout-")
    host = "cursor" if "cursor_version" in given else "codex" if is_codex else None
    return host, folder if isinstance(folder, str) else None


def run_id_of(program: str, conversation: str, attempt: int) -> str:
    """A resumed conversation gets the same run again. Once that has expired, it gets the next `attempt`."""
    digest = hashlib.sha256(ascii((program, conversation, attempt)).encode()).digest()
    return base64.b32encode(digest)[:12].decode().lower()

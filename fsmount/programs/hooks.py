"""What a program's hooks can do, and the form of their input and output."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Moment = Literal["start", "prompt", "turn", "compact", "end", "tool"]
"""`turn` is the end of one. `tool` comes before a call, and says whose that is."""
USUAL_EVENTS: dict[Moment, str] = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "turn": "Stop",
    "end": "SessionEnd",
}


class Reply(NamedTuple):
    """What a hook has to say. Any part may be empty."""

    context: str = ""
    passages: str = ""
    notice: str = ""
    """For the user. The rest is for the model."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.context, self.passages)))


def usual_entry(line: str, timeout: int) -> dict[str, object]:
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
    entry: Callable[[str, int], dict[str, object]] = usual_entry
    """Makes a hook's entry in the settings, from its shell line and its time-out in seconds."""
    form: Callable[[str | None, Reply], Mapping[str, object]] = _usual_form
    """Makes the fields of what a hook prints, from its event and the reply."""
    budget: int = 64 * 1024
    """The most bytes that one hook may give."""
    takes_text_at_start: bool = True
    """If not, the context comes with a prompt."""
    keeps_first_context: bool = False
    """Whether a conversation that `agent` resumes keeps its old context, so a hook must bring the new."""
    variables: Sequence[str] = ()
    """Those that hold the conversation's id, or a subagent's, in the program's shell."""
    compaction_mark: str = ""
    """If no hook follows a compaction: a text that each one leaves on a line of the transcript."""
    off_switch: str = ""
    """A setting that turns all hooks off if it is true."""

    def output(self, moment: Moment, reply: Reply) -> dict[str, object]:
        """The JSON that a hook prints."""
        return {name: value for name, value in self.form(self.events.get(moment), reply).items() if value}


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
    return "cursor" if "cursor_version" in given else None, given.get("cwd") or given.get("workspace_roots")


def run_id_of(program: str, conversation: str, attempt: int) -> str:
    """A resumed conversation gets the same run again. Once that has expired, it gets the next `attempt`."""
    digest = hashlib.sha256(ascii((program, conversation, attempt)).encode()).digest()
    return base64.b32encode(digest)[:12].decode().lower()

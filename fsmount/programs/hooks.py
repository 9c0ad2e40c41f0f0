"""What each agent program's hooks can do, and what a conversation has been told by ours."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from fsmount.notes.bullets import statement_of

Moment = Literal["start", "prompt", "turn", "compact", "end", "tool"]
"""`turn` is the end of one. `tool` is an MCP server saying whose call it serves."""
_MOST_INJECTED = 4000


class Hooking(NamedTuple):
    events: Mapping[Moment, str]
    """The program's names for the moments that we hook."""
    takes_text_at_start: bool = True
    """If not, the context comes with a prompt."""
    budget: int = 64 * 1024
    """The most bytes that one hook may give."""
    variable: str = ""
    """That holds the conversation's id in the program's shell."""


_USUAL: dict[Moment, str] = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "turn": "Stop",
    "end": "SessionEnd",
}
HOOKING = {
    "claude": Hooking(_USUAL, budget=10_000, variable="CLAUDE_CODE_SESSION_ID"),
    "codex": Hooking(_USUAL, budget=9_500, variable="CODEX_THREAD_ID"),
    # Headless, it joins start text to the first prompt, and then drops both at a resume.
    "gemini": Hooking(_USUAL | {"prompt": "BeforeAgent", "turn": "AfterAgent"}, takes_text_at_start=False),
    "opencode": Hooking({}, variable="SLOTFS_CONVERSATION"),  # Our plugin calls the hook.
    # It drops start text at a resume, and keeps a prompt's.
    "copilot": Hooking(
        {
            "start": "sessionStart",
            "prompt": "userPromptSubmitted",
            "turn": "agentStop",
            "compact": "preCompact",
            "end": "sessionEnd",
        },
        takes_text_at_start=False,
        variable="COPILOT_AGENT_SESSION_ID",
    ),
}
CONVERSATION_VARIABLES = [hooking.variable for hooking in HOOKING.values() if hooking.variable]


def conversation_in(given: Mapping[str, Any]) -> str:
    """Its id, from a hook's input. Empty if that has none."""
    found = given.get("session_id") or given.get("sessionId")
    return found if isinstance(found, str) and len(found) <= 200 else ""


def run_id_of(program: str, conversation: str, attempt: int) -> str:
    """A resumed conversation gets the same run again. Once that has expired, it gets the next `attempt`."""
    digest = hashlib.sha256(ascii((program, conversation, attempt)).encode()).digest()
    return base64.b32encode(digest)[:12].decode().lower()


def hook_output(program: str, moment: Moment, context: str, passages: str, notice: str) -> dict[str, object]:
    """`notice` is for the user. Copilot CLI has no way to show one."""
    text = "\n".join(filter(None, (context, passages)))
    added = {"hookEventName": HOOKING[program].events.get(moment), "additionalContext": text}
    forms: dict[str, dict[str, object]] = {
        "opencode": {"context": context, "passages": passages, "notice": notice},
        "copilot": {"additionalContext": text},
    }
    fields = forms.get(program, {"hookSpecificOutput": text and added, "systemMessage": notice})
    return {name: value for name, value in fields.items() if value}


def digest_of(line: str) -> int:
    """Alike for a line as a note has it and as it is quoted, and for a bullet whatever its date."""
    return zlib.crc32(statement_of(line.removeprefix("> ")).encode(errors="replace"))


class AlreadyInjected(NamedTuple):
    """What a conversation has from memory, as digests."""

    context: int | None = None
    lines: Sequence[int] = ()
    is_due: bool = True
    """Whether the context has to be made again, and given if it differs."""
    compactions: int = 0
    page_offset: int = 0
    """Where on its own page the part starts that the model still has."""

    def with_lines(self, text: Iterable[str]) -> "AlreadyInjected":
        return self._replace(
            lines=list(dict.fromkeys([*self.lines, *map(digest_of, text)]))[-_MOST_INJECTED:]
        )

"""What every reader makes of its program's records."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

USER, AGENT, TOOL = "user", "agent", "tool"
Record = dict[str, Any]

# What the programs, their editors and hooks put into a user's message.
_TAGS = (
    r"system[-_]reminder|system_notification|(?:hook|session|environment)_context|user_instructions|ide_\w+"
    r"|(?:task|subagent)[-_]notification|user-prompt-submit-hook|session-start-hook|hook_prompt|skill-context"
    r"|local-command-\w+|bash-std(?:out|err)|turn_aborted|user_shell_command|teammate-message"
)
# Every line of our context starts in one of these ways.
_CONTEXT = (
    r"^# Memory of mission [^\n]*"
    r"(?:\n[\r\n]*(?:## |- |>|\[\d|Read a skill|Not quoted|`recall` also|This mission has)[^\n]*)+"
)
_INJECTED = re.compile(
    rf"(?:^[ \t]*|(?<=>))<({_TAGS})(?: [^>\n]{{0,400}})?>.*?(?:</\1>|\Z)|{_CONTEXT}",
    re.DOTALL | re.MULTILINE,
)
_OUR_PROMPT = re.compile(r"# (Retro of run .*, mission |Clean-up of (missions|shared)/).*\n")
_SUBJECTS = (
    *("command", "cmd", "file_path", "filePath", "absolute_path", "notebook_path", "pattern", "path"),
    *("dir_path", "url", "query", "description", "prompt", "message", "skill", "input", "patchText"),
)
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


class Utterance(NamedTuple):
    """A message, or a tool call. One without text is left out."""

    speaker: str
    text: str
    time: float
    key: str
    """Identifies the entry, together with its text. A fork's or a resume's copy has the same of both."""
    tool: str = ""


RETRACTION = Utterance(AGENT, "", 0, "retraction")
"""Says that the entry before it has turned out to be a summary, or has been replaced."""


class Facts(Struct, omit_defaults=True):
    """What a reader has learned of a transcript so far."""

    id: str = ""
    folder: str = ""
    branch: str = ""
    version: str = ""
    title: str = ""
    began: float = 0
    is_aside: bool = False
    """A subagent's, a retro's or a clean-up's. No user speaks in those."""
    is_understood: bool = False
    has_unknown_records: bool = False
    chain: str = ""
    """A digest of all that was said, for records that have no ids."""
    last: str = ""
    """The key or a digest of the last entry, if that is a message of the agent's."""
    copies_until: float = 0
    """Until when messages are the copies that follow a summary."""

    def learn(self, **values: object) -> None:
        """Set the fields that are still empty. Values that are not text are ignored."""
        for name, value in values.items():
            if value and isinstance(value, str) and not getattr(self, name):
                setattr(self, name, value[:4096].encode(errors="replace").decode())


Reader = Callable[[Record, Facts], Iterable[Utterance]]


def entries_in(records: Iterable[Any], reader: Reader, facts: Facts) -> Iterator[Utterance]:
    """The entries that `reader` finds in `records`. A record of an unexpected shape is skipped."""
    held = None
    for record in records:
        try:
            found = list(reader(record, facts))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            found, facts.has_unknown_records = [], True
        for entry in found:
            if entry.speaker == USER and not facts.is_understood and _OUR_PROMPT.match(entry.text):
                facts.is_aside = True
            facts.is_understood |= bool(entry.text)
            if entry is RETRACTION:
                held = None
            elif entry.text:
                yield from [held] if held else ()
                held = entry
        if facts.is_aside:
            return
    yield from [held] if held else ()


def seconds(value: str | float | None) -> float:
    """Seconds since the epoch, from ISO 8601 or from milliseconds. 0 if `value` is neither."""
    try:
        return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else (value or 0) / 1000
    except (ValueError, TypeError):
        return 0


def text_of(content: Any) -> str:
    """A message's text. `content` is a string, or a list of parts, whose thoughts are left out."""
    if isinstance(content, str):
        return content
    parts = ({"text": part} if isinstance(part, str) else part for part in content or ())
    return "\n\n".join(part["text"] for part in parts if part.get("text") and not part.get("thought"))


def said(speaker: str, text: str, time: float, key: str) -> Utterance:
    if speaker == USER and ("<" in text or "# Memory" in text):
        text = _INJECTED.sub("", text)
    return Utterance(speaker, text.strip(), time, key)


def called(tool: str, arguments: Any, time: float, key: str) -> Utterance:
    """An entry for a tool call, with its command or path as text, and never the content that it writes."""
    if isinstance(arguments, dict):
        arguments = next((arguments[name] for name in _SUBJECTS if arguments.get(name)), "")
    if isinstance(arguments, list):
        is_script = len(arguments) == 3 and arguments[1] in ("-c", "-lc")
        arguments = arguments[2] if is_script else " ".join(map(str, arguments))
    subject = arguments.strip() if isinstance(arguments, str) else ""
    if "*** Begin Patch" in subject[:200]:
        tool, subject = "apply_patch", " ".join(_PATCHED.findall(subject))
    return Utterance(TOOL, subject or " ", time, key, str(tool))

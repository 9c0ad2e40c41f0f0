"""What every reader makes of its program's records."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct, structs

from fsmount.programs import tool_calls

USER, AGENT, TOOL = "user", "agent", "tool"
INJECTED = "injected"
"""The speaker of a message, as it was recorded, that is not or not all the words of the one it names."""
ANSWER, REFUSAL, APPROVAL = "answer", "refusal", "approval"
QUESTION, PLAN, SUBAGENT = "question", "plan", "subagent"
REFUSED, FAILED = "refused", "failed"
CUT_OFF = "Cut off"
"""In the place of a tool's name."""
WORDLESS = " "
"""The text of an entry that counts without any."""
Record = dict[str, Any]

# Every line of our context starts in one of these ways. This finds it where somebody has piped or pasted it.
_CONTEXT = re.compile(
    r"^# Memory of mission [^\n]*"
    r"(?:\n[\r\n]*(?:## |- |>|\[\d|Read a skill|Not quoted|`recall` also|This mission has)[^\n]*)+",
    re.MULTILINE,
)
_OUR_PROMPT = re.compile(r"# (Retro of run .*, mission |Clean-up of (missions|shared)/).*\n")
_MOST_WAITING = 200
_LONGEST_ERROR = 16_000


class Utterance(NamedTuple):
    """A message, or a tool call. One without text is left out."""

    speaker: str
    text: str
    time: float
    key: str
    """Identifies the entry, together with its text. A fork's or a resume's copy has the same of both."""
    tool: str = ""
    kind: str = ""
    """The user's ANSWER, REFUSAL or APPROVAL; the agent's QUESTION, PLAN or SUBAGENT."""
    outcome: str = ""
    """Of a call: REFUSED or FAILED."""
    error: str = ""
    is_copy: bool = False
    """Its program has copied it from another program's transcript."""


class Call(NamedTuple):
    """It becomes entries together with its result."""

    entry: Utterance
    id: str
    arguments: Record


class Result(NamedTuple):
    """How the call with this id has ended."""

    id: str
    time: float
    outcome: str = ""
    output: str = ""
    """A failure's error, a subagent's report, or the plan as it was approved."""
    words: str = ""
    """What the user typed while refusing or approving."""
    answers: Mapping[str, str] = {}
    """By the question's text, id or number."""

    def refused(self, words: str | None = None) -> "Result":
        return self._replace(outcome=REFUSED, words=words or "")

    def failed(self, error: str) -> "Result":
        return self._replace(outcome=FAILED, output=error)


RETRACTION = Utterance(AGENT, "", 0, "retraction")
"""Says that the entry before it has turned out to be a summary, or has been replaced."""


class Facts(Struct, omit_defaults=True):
    """What a reader has learned of a transcript so far."""

    id: str = ""
    folder: str = ""
    branch: str = ""
    remote: str = ""
    """The repository's URL, or its owner and name."""
    commit: str = ""
    """The hash of one that the repository had."""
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
    is_copying: bool = False
    """The records are copies of another program's."""
    is_named_by_user: bool = False
    command: str = ""
    """The name of a slash command, until it is clear whether the agent answers it."""
    queue: tuple[str, ...] = ()
    """The prompts that were typed while the agent works, and still wait."""
    plan: str = ""
    """As it stands in its file."""
    open_calls: dict[str, bool] = {}
    """The ids of those that had no result when reading stopped. True if even a success tells something."""
    needs_rereading: bool = False
    """A record makes sense only with one that an earlier reading has passed."""

    def without_words(self) -> "Facts":
        """As they may be stored, where a redaction would not reach them."""
        bare = structs.replace(self, title="", branch="", remote="", plan="", queue=("",) * len(self.queue))
        bare.command = _encodable(self.command)
        bare.open_calls = {_encodable(call): has_say for call, has_say in self.open_calls.items()}
        return bare

    def learn(self, **values: object) -> None:
        """Set the fields that are still empty. Values that are not text are ignored."""
        for name, value in values.items():
            if value and isinstance(value, str) and not getattr(self, name):
                setattr(self, name, _encodable(value[:4096]))


def _encodable(text: str) -> str:
    """JavaScript writes half a surrogate pair where it has cut a string."""
    return text.encode(errors="replace").decode()


Event = Utterance | Call | Result
Reader = Callable[[Record, Facts], Iterable[Event]]
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def entries_in(
    records: Iterable[Any], reader: Reader, facts: Facts, *, with_injected: bool = False
) -> Iterator[Utterance]:
    """The entries that `reader` finds in `records`. A record of an unexpected shape is skipped."""
    backlog = _Backlog(facts)
    for record in records:
        try:
            for event in reader(record, facts):
                if with_injected or not (isinstance(event, Utterance) and event.speaker == INJECTED):
                    backlog.add(event)
        except _MISSHAPEN:
            facts.has_unknown_records = True
        if facts.is_aside:
            return
        yield from backlog.settled()
    yield from backlog.rest()


class _Backlog:
    """The entries that a later record may change: the last, and all from a call without a result on."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._earlier_calls = facts, dict(facts.open_calls)
        self._groups: deque[list[Utterance]] = deque()
        self._last: list[Utterance] = []
        self._open: dict[str, tuple[Call, list[Utterance]]] = {}

    def add(self, event: Event) -> None:
        facts = self._facts
        if isinstance(event, Result):
            self._close(event)
        elif isinstance(event, Call):
            if event.id not in self._open or self._open[event.id][0].entry != event.entry:
                facts.plan = tool_calls.plan_after(facts.plan, event.entry.text, event.arguments)
                self._append(_entries_of(event, None, facts))
                kept = event if _has_say(event.entry.tool) else event._replace(arguments={})
                self._open |= {event.id: (kept, self._last)} if event.id else {}
        elif event is RETRACTION:
            self._last.clear()
        elif event.speaker == INJECTED:
            self._groups.append([event])
        elif event.text:
            if event.speaker == USER and not facts.is_understood and _OUR_PROMPT.match(event.text):
                facts.is_aside = True
            self._append([event])

    def _append(self, entries: Iterable[Utterance]) -> None:
        self._facts.is_understood = True
        self._last = [one._replace(is_copy=True) if self._facts.is_copying else one for one in entries]
        self._groups.append(self._last)

    def _close(self, result: Result) -> None:
        if (has_say := self._earlier_calls.pop(result.id, None)) is not None:
            self._facts.needs_rereading |= bool(has_say or result.outcome or result.words)
        if result.id in self._open:
            call, group = self._open.pop(result.id)
            group[:] = list(_entries_of(call, result, self._facts))
        elif result.words:
            self._append([_reply(result, f"{result.time}{result.id}")])

    def settled(self) -> Iterator[Utterance]:
        while len(self._groups) > 1 and self._groups[0] is not self._last:
            oldest = next(iter(self._open), "")
            if oldest and self._open[oldest][1] is self._groups[0]:
                if len(self._groups) <= _MOST_WAITING:
                    return
                del self._open[oldest]
            yield from filter(_is_worth_keeping, self._groups.popleft())

    def rest(self) -> Iterator[Utterance]:
        calls = self._earlier_calls | {
            key: _has_say(call.entry.tool) for key, (call, _) in self._open.items()
        }
        self._facts.open_calls = dict(list(calls.items())[-_MOST_WAITING:])
        return (entry for group in self._groups for entry in group if _is_worth_keeping(entry))


def _has_say(tool: str) -> bool:
    return tool in (*tool_calls.ASKING, *tool_calls.PLANNING, *tool_calls.REPORTING, *tool_calls.DELEGATING)


def _is_worth_keeping(entry: Utterance) -> bool:
    return bool(entry.text and (entry.outcome or entry.tool not in tool_calls.BOOKKEEPING))


def _entries_of(call: Call, result: Result | None, facts: Facts) -> Iterator[Utterance]:
    entry, tool = call.entry, call.entry.tool
    ending = result or Result("", 0)

    def spoken(speaker: str, text: str, kind: str, number: int = 0) -> Utterance:
        time = ending.time if speaker == USER or kind == SUBAGENT else entry.time
        return Utterance(speaker, text.strip(), time, f"{entry.key}{kind}{number}", kind=kind)

    if tool in tool_calls.ASKING:
        for number, (question, keys) in enumerate(tool_calls.questions_in(call.arguments)):
            yield spoken(AGENT, question, QUESTION, number)
            yield spoken(USER, next(filter(None, map(ending.answers.get, keys)), ""), ANSWER, number)
    elif tool in tool_calls.PLANNING and ending.outcome != FAILED:
        given = ("" if ending.outcome else ending.output) or call.arguments.get("plan")
        plan = str(given or facts.plan or tool_calls.report_in(call.arguments))
        facts.needs_rereading |= not plan
        yield spoken(AGENT, plan, PLAN)
    elif tool in tool_calls.REPORTING and not ending.outcome:
        yield spoken(AGENT, tool_calls.report_in(call.arguments), "")
    else:
        error = ending.output[:_LONGEST_ERROR] if ending.outcome == FAILED else ""
        yield entry._replace(outcome=ending.outcome, error=error)
        if tool in tool_calls.DELEGATING and not ending.outcome:
            yield spoken(AGENT, ending.output, SUBAGENT)
    if ending.words or (result and tool in tool_calls.PLANNING and ending.outcome != FAILED):
        yield _reply(ending, entry.key)


def _reply(result: Result, key: str) -> Utterance:
    kind = REFUSAL if result.outcome == REFUSED else APPROVAL
    return Utterance(USER, result.words.strip() or WORDLESS, result.time, f"{key}{kind}", kind=kind)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def seconds(value: str | float | None) -> float:
    """Seconds since the epoch, from ISO 8601 or from milliseconds. 0 if `value` is neither."""
    try:
        return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else (value or 0) / 1000
    except (ValueError, TypeError):
        return 0


def texts_of(content: Any) -> list[str]:
    """`content` is a string, or a list of parts, whose thoughts are left out."""
    parts = [content] if isinstance(content, str) else content or ()
    parts = ({"text": part} if isinstance(part, str) else part for part in parts)
    return [part["text"] for part in parts if part.get("text") and not part.get("thought")]


def text_of(content: Any) -> str:
    return "\n\n".join(texts_of(content))


def typed_in(texts: Iterable[str], tags: str) -> str:
    """A user's message, without the elements that a program has put before and after the words of a part.

    `tags` is a pattern for their names. One that is not closed, or stands among the words, is the user's.
    """
    return "\n\n".join(filter(None, (_without_elements(text, tags) for text in texts)))


def _without_elements(text: str, tags: str) -> str:
    opening, closing = re.compile(rf"\s*<({tags})(?: [^>\n]{{0,400}})?>"), re.compile(rf"</({tags})>\s*\Z")
    start, end = 0, len(text)
    while (found := opening.match(text, start)) and (at := text.find(f"</{found[1]}>", start)) >= 0:
        start = at + len(f"</{found[1]}>")
    while found := closing.search(text, max(start, end - 200), end):
        at = text.rfind(f"<{found[1]}", start, end)
        if at < 0 or text[max(0, at - 1) : at] not in "\n>":
            break
        end = at
    return text[start:end]


def inside(tag: str, text: str) -> str:
    """From the first opening of the element to its last closing. Empty if there is none."""
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def said(speaker: str, text: str, time: float, key: str, kind: str = "") -> Utterance:
    if speaker == USER and "# Memory" in text:
        text = _CONTEXT.sub("", text)
    return Utterance(speaker, text.strip(), time, key, kind=kind)


def injected(text: str) -> Utterance:
    """An older import may have taken this for somebody's words."""
    return Utterance(INJECTED, text, 0, "")


def cut_off(why: str, time: float, key: str) -> Utterance:
    return Utterance(TOOL, why.strip()[:_LONGEST_ERROR] or WORDLESS, time, f"{key}cut", CUT_OFF)


def called(tool: str, arguments: Any, time: float, key: str, call_id: object = None) -> Call:
    """A Result with the same `call_id` may follow."""
    tool, subject = tool_calls.subject_of(str(tool), arguments)
    entry = Utterance(TOOL, subject or WORDLESS, time, key, tool)
    return Call(entry, str(call_id or ""), arguments if isinstance(arguments, dict) else {})

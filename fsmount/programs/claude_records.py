"""Claude Code's records. A fork copies them with their `uuid`s."""

import re
from collections.abc import Iterator

from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_HOUSEKEEPING = re.compile(
    "system|summary|progress|mode|(file-history|queue|last|custom|ai|api|atis|cost|agent|permission|tools)-.*"
)
_NOT_SPOKEN = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage", "isVisibleInTranscriptOnly")
_NOTICES = (
    "[Request interrupted by user",
    "This session is being continued from a previous",
    "Caveat: The messages below",
)
_COMMAND = re.compile(r"<(?:command-name|command-args|bash-input)>(.*?)(?:</(?:command|bash)-|\Z)", re.DOTALL)


def read(record: Record, facts: Facts) -> Iterator[Utterance]:
    kind = record["type"]
    facts.began = facts.began or seconds(record.get("timestamp"))
    if kind == "attachment":
        message = record["attachment"]
        if message["type"] != "queued_command" or message.get("commandMode", "prompt") != "prompt":
            return
        content = message["prompt"]  # Typed while the agent was at work.
    elif kind in ("user", "assistant"):
        message = record["message"]
        content = message["content"]
    else:
        if kind in _TITLES:
            facts.title = record[_TITLES[kind]].strip()
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)
        return
    if not facts.folder:
        facts.learn(folder=record.get("cwd"), branch=record.get("gitBranch"), version=record.get("version"))
    origin = record.get("origin") or message.get("origin")
    if any(map(record.get, _NOT_SPOKEN)) or (isinstance(origin, dict) and origin.get("kind") != "human"):
        return
    time, key = seconds(record.get("timestamp")), str(record.get("uuid") or record.get("timestamp"))
    if kind == "assistant" and message.get("model") != "<synthetic>":
        yield said(AGENT, text_of(content), time, key)
        for block in content if isinstance(content, list) else ():
            if block["type"] in ("tool_use", "server_tool_use"):
                yield called(block["name"], block.get("input"), time, f"{key}{block.get('id')}")
    elif kind != "assistant" and "toolUseResult" not in record and (text := _typed(text_of(content))):
        yield said(USER, text, time, key)


def _typed(text: str) -> str:
    """A slash command counts only with arguments, which are the user's words."""
    if text.startswith(("<command-", "<bash-input>")):
        words = [word.strip() for word in _COMMAND.findall(text) if word.strip()]
        words = ["!", *words] if text.startswith("<bash") else words
        return " ".join(words) if len(words) > 1 else ""
    return "" if text.startswith(_NOTICES) else text

"""Gemini CLI's chats: a header, then messages. A message is written again whenever it changes."""

import re
from collections.abc import Iterator

from fsmount.programs import entries
from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of

_AFTER_SUMMARY = "Got it. Thanks for the additional context!"
_COPYING_SECONDS = 0.5
_NOT_TYPED = re.compile(r"/\w+\Z|System: |This is the Gemini CLI\. We are setting up")


def read(record: Record, facts: Facts) -> Iterator[Utterance]:
    kind = record.get("type")
    if kind in ("user", "gemini", "model"):
        yield from _message(record, facts)
    elif "sessionId" in record:
        facts.learn(id=record["sessionId"])
        facts.began = facts.began or seconds(record.get("startTime"))
        facts.is_aside = record.get("kind") == "subagent"
    elif "$patch" in record:
        facts.copies_until = 0
    elif not (kind in ("info", "warning", "error") or "$set" in record or "$rewindTo" in record):
        facts.has_unknown_records = True


def _message(record: Record, facts: Facts) -> Iterator[Utterance]:
    time = seconds(record.get("timestamp")) or facts.began
    text = text_of(record.get("displayContent") or record["content"])
    key = f"{time}{record.get('id')!a}"
    if time < facts.copies_until:
        return
    if record["type"] == "user":
        facts.last = ""
        typed = text.partition("--- Content from referenced files ---")[0].strip()
        yield said(USER, "" if _NOT_TYPED.match(typed) else typed, time, key)
    elif text == _AFTER_SUMMARY:
        facts.copies_until = time + _COPYING_SECONDS
        yield entries.RETRACTION
    else:
        yield from [entries.RETRACTION] if facts.last == key else ()
        facts.last = key if text and not record.get("toolCalls") else ""
        yield said(AGENT, text, time, key)
        for call in record.get("toolCalls") or ():
            yield called(call["name"], call.get("args"), time, f"{key}{call.get('id')}")

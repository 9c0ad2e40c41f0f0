"""Codex's rollouts. The oldest have bare items, without `payload` or time."""

import hashlib
import json
import re
from collections.abc import Iterator

from fsmount.programs import entries
from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of

_HOUSEKEEPING = re.compile(r"event_msg|turn_context|world_state|token_\w+|reasoning|state|\w+_output")
_NOT_TYPED = (
    "# AGENTS.md instructions",
    "Another language model started to",
    "<skill>",
    "<image",
    "</image>",
)
_EDITOR_CONTEXT = re.compile(
    r"\A# (?:Context from my IDE|Files mentioned).*?## My request[^\n]{0,40}\n", re.DOTALL
)


def read(record: Record, facts: Facts) -> Iterator[Utterance]:
    """An older fork copies items under new times and with no ids, so a key is a digest of all said so far."""
    kind, item = record.get("type") or record.get("record_type"), record.get("payload", record)
    if kind in ("session_meta", None):
        _start(item, facts)
    elif kind == "compacted":
        # The summary is also recorded as the agent's last message.
        if facts.last and _digest(item.get("message", "").strip()[-40:]) == facts.last:
            yield entries.RETRACTION
    elif kind != "response_item" and item is not record:
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)
    elif not (record.get("metadata") or {}).get("compaction_output"):
        entry = _entry(item, facts, seconds(record.get("timestamp")) or facts.began)
        if entry and entry.text:
            facts.chain = _digest(facts.chain + entry.text)
            facts.last = _digest(entry.text[-40:]) if entry.speaker == AGENT else ""
            yield entry._replace(key=facts.chain)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _start(meta: Record, facts: Facts) -> None:
    thread = meta.get("id") or meta["session_id"]
    if not facts.id:
        facts.began = seconds(meta.get("timestamp"))
        facts.is_aside = isinstance(meta.get("source"), dict) and "subagent" in meta["source"]
    if not facts.is_understood:  # A fork that copies starts with its ancestors' heads, the oldest last.
        facts.chain = _digest(thread if "history_base" in meta else meta.get("forked_from_id") or thread)
    branch = (meta.get("git") or {}).get("branch")
    facts.learn(id=thread, folder=meta.get("cwd"), version=meta.get("cli_version"), branch=branch)


def _entry(item: Record, facts: Facts, time: float) -> Utterance | None:
    kind = item.get("type") or item.get("record_type", "message")
    if kind == "message" and item["role"] == "user":
        return said(USER, _typed(item, facts), time, "")
    if kind == "message":
        return said(AGENT, text_of(item["content"]), time, "") if item["role"] == "assistant" else None
    if kind.endswith("_call"):
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        if kind == "function_call" and isinstance(arguments, str):
            arguments = json.loads(arguments)
        return called(item.get("name") or kind.removesuffix("_call"), arguments, time, "")
    facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)
    return None


def _typed(item: Record, facts: Facts) -> str:
    parts = item["content"] if isinstance(item["content"], list) else [item["content"]]
    texts = [text_of([part]) for part in parts]
    if not facts.folder and (found := re.search("(?:<cwd>|working directory: )(/[^<\n]*)", "".join(texts))):
        facts.learn(folder=found[1])
    kinds = (item.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_kinds") or []
    if len(kinds) == len(texts):
        texts = [
            text for text, kind in zip(texts, kinds, strict=True) if kind.startswith(("user.", "unknown"))
        ]
    return "\n\n".join(_EDITOR_CONTEXT.sub("", text) for text in texts if not text.startswith(_NOT_TYPED))

"""Copilot CLI's events. Those of subagents are in the same file, and are left out."""

from collections.abc import Iterator

from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of

_HOUSEKEEPING = ("session.", "hook.", "system.", "model.", "tool.", "assistant.turn")


def read(record: Record, facts: Facts) -> Iterator[Utterance]:
    kind, data = record["type"], record["data"]
    if kind in ("session.start", "session.resume"):
        context = data.get("context") or {}
        facts.learn(id=data.get("sessionId"), version=data.get("copilotVersion"))
        facts.learn(folder=context.get("cwd"), branch=context.get("branch"))
        facts.began = facts.began or seconds(record.get("timestamp"))
    elif kind == "session.info" and data.get("infoType") == "folder_trust":  # All that old versions tell.
        facts.learn(folder=data["message"].removeprefix("Folder ").rpartition(" has been added")[0])
    elif kind not in ("user.message", "assistant.message"):
        facts.has_unknown_records |= not kind.startswith(_HOUSEKEEPING)
    elif not (record.get("agentId") or data.get("parentToolCallId")) and data.get("source") in (None, "user"):
        time = seconds(record.get("timestamp"))
        key = str(data.get("messageId") or record.get("id") or time)
        yield said(USER if kind == "user.message" else AGENT, text_of(data["content"]), time, key)
        for call in data.get("toolRequests") or ():
            yield called(call["name"], call.get("arguments"), time, f"{key}{call.get('toolCallId')}")

"""opencode's rows: `{"session": ...}`, then `{"message": ..., "part": ...}` for each part of each message."""

from collections.abc import Iterator

from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds

_HOUSEKEEPING = ("step-start", "step-finish", "reasoning", "patch", "snapshot", "file", "compaction")


def read(record: Record, facts: Facts) -> Iterator[Utterance]:
    """A fork copies messages under new ids, with their times."""
    if session := record.get("session"):
        facts.learn(id=session["id"], folder=session.get("directory"), version=session.get("version"))
        facts.is_aside = bool(session.get("parent_id") or session.get("parentID"))
        facts.began = seconds(session.get("time_created") or session["time"]["created"])
        facts.title = "" if (session.get("title") or "").startswith("New session - ") else session["title"]
        return
    message, part = record["message"], record["part"]
    if message.get("summary") is True or part.get("synthetic") or part.get("ignored"):
        return
    time = seconds(message["time"]["created"])
    if part["type"] == "text":
        text, is_user = part["text"], message["role"] == "user"
        if is_user and len(text) > 2 and text[0] == text[-1] == '"' and '"' not in _inside(text):
            text = text[1:-1].replace('\\"', '"')  # `opencode run` quotes its argument.
        yield said(USER if is_user else AGENT, text, time, str(time))
    elif part["type"] == "tool":
        key = f"{time}{part.get('callID') or part['id']}"
        yield called(part.get("tool") or part["name"], part["state"].get("input"), time, key)
    else:
        facts.has_unknown_records |= part["type"] not in _HOUSEKEEPING


def _inside(quoted: str) -> str:
    return quoted[1:-1].replace('\\"', "")

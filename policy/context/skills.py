"""How a skill or another note is described. A skill is `skills/<name>.md` or `skills/<name>/SKILL.md`."""

import re

from policy.names import SKILLS_FOLDER
from policy.notes.fences import fenced
from policy.notes.secrets import masked_text
from policy.text import decode, one_line

FRONT_BYTES = 8192
"""How much of a skill is read to describe it."""
_LONGEST_DESCRIPTION = 300
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_HEADING = re.compile(r"^#{1,6} +(\S.*)|^(\w.*)\n(?:===+|---+) *$", re.M)


def skill_at(entry: str) -> tuple[str, str] | None:
    """The name and the path of the skill that an entry of `skills/` would be."""
    if entry.startswith("."):
        return None
    if entry.endswith(".md"):
        return entry.removesuffix(".md"), f"{SKILLS_FOLDER}/{entry}"
    return entry, f"{SKILLS_FOLDER}/{entry}/SKILL.md"


def describe_skill(start: bytes) -> str:
    """The front matter's `description`, or else the first line of text."""
    text = decode(start).replace("\r\n", "\n")
    front = _FRONT_MATTER.match(text)
    body = text[front.end() :] if front else text
    first_line = next((words for line in body.splitlines() if (words := line.strip("#- \t"))), "")
    description = one_line((front and _declared_description(front[1] or "")) or first_line)
    return (
        description if len(description) <= _LONGEST_DESCRIPTION else description[:_LONGEST_DESCRIPTION] + "…"
    )


def title_of(text: str) -> str:
    """Of any note: its front matter's `description`, or else its first heading. It may have neither."""
    text = text[:FRONT_BYTES].replace("\r\n", "\n")
    front = _FRONT_MATTER.match(text)
    lines = text[front.end() if front else 0 :].split("\n")
    code = fenced(lines)
    heading = _HEADING.search("\n".join(line for at, line in enumerate(lines) if at not in code))
    declared = _declared_description(front[1]) if front and "description" in (front[1] or "") else ""
    # An index keeps it, under any rules.
    return masked_text(one_line(declared or (heading[1] or heading[2] if heading else "")))[
        :_LONGEST_DESCRIPTION
    ]


def _declared_description(front_matter: str) -> str:
    import yaml

    try:
        # BaseLoader builds nothing but strings, lists and mappings.
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return ""
    description = fields.get("description") if isinstance(fields, dict) else None
    return description.strip() if isinstance(description, str) else ""

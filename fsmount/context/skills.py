"""Which files below `skills/` are skills, what they are called, and how they are described."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from fsmount.context.slot_context import Skill, SlotContext
from fsmount.notes.front_matter import Document
from policy.addresses import Address, SlotPath
from policy.errors import UsageError
from policy.names import MISSION_SLOT, SKILLS_FOLDER, canonical, join
from policy.notes import warnings
from policy.notes.encoding import first_bad_line, is_binary
from policy.notes.scope import counts_as_note, may_hold_notes
from policy.notes.screening import screened
from policy.notes.warnings import NoteWarning
from policy.slots import Rules
from policy.text import count, decode

_LONGEST_DESCRIPTION = 1024
_MOST_NAMED = 50


class Catalogue(NamedTuple):
    listed: tuple[Skill, ...] = ()
    manual: tuple[Skill, ...] = ()
    """The skills with `disable-model-invocation`, which only the user starts."""
    faults: tuple[NoteWarning, ...] = ()
    notes: tuple[str, ...] = ()
    """Markdown files that are no skill, and belong to none."""


def is_looked_at(path: str) -> bool:
    """Judges by the last name alone, since a link may lead to a skill that lies in a dot-folder."""
    return may_hold_notes(posixpath.basename(path))


def _is_main_file(path: str) -> bool:
    return posixpath.basename(path).lower() == "skill.md" and posixpath.dirname(path) != SKILLS_FOLDER


def candidates(paths: Collection[str]) -> list[str]:
    """The paths that may be skills. The other files in a skill's folder are its material."""
    taken = {posixpath.dirname(path) for path in paths if _is_main_file(path)}

    def stands_alone(path: str) -> bool:
        *folders, name = path.split("/")
        is_markdown = name.lower().endswith(".md") and counts_as_note(path)
        return is_markdown and not any(folder in taken for folder in accumulate(folders, join))

    return sorted(path for path in paths if _is_main_file(path) or stands_alone(path))


def catalogue(slot: Address, starts: Mapping[str, bytes], rules: Rules) -> Catalogue:
    """`starts` has the first `FRONT_BYTES` of each candidate."""
    found: dict[str, tuple[str, bool]] = {}
    faults, notes = [], []
    for path, start in starts.items():
        document = Document.of(decode(screened(start, rules)))
        declared = document.field("description")
        if not (declared or _is_main_file(path) or posixpath.dirname(path) == SKILLS_FOLDER):
            notes.append(path)
            continue
        description = declared or document.first_line
        if line := first_bad_line(start):
            faults.append(warnings.not_utf8(SlotPath(slot, path), line))
        elif not description:
            faults.append(warnings.undescribed_skill(SlotPath(slot, path)))
        if not is_binary(start):
            is_manual = document.field("disable-model-invocation").lower() in ("true", "yes", "on", "1")
            cut = "…" if len(description) > _LONGEST_DESCRIPTION else ""
            found[path] = description[:_LONGEST_DESCRIPTION] + cut, is_manual
    skills = sorted(Skill(name, found[path][0], path) for name, path in _names(found))
    return Catalogue(
        tuple(skill for skill in skills if not found[skill.path][1]),
        tuple(skill for skill in skills if found[skill.path][1]),
        tuple(faults),
        tuple(notes),
    )


def _full_name(path: str) -> str:
    """A skill's name with its categories, as in `kitchen/soup`."""
    below = path.removeprefix(f"{SKILLS_FOLDER}/")
    return posixpath.dirname(below) if _is_main_file(path) else re.sub(r"(?i)\.md\Z", "", below)


def _names(paths: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each skill's name and path. The name has its categories only where the short one is ambiguous."""
    uses = Counter(posixpath.basename(_full_name(path)) for path in paths)
    for path in paths:
        short = posixpath.basename(full := _full_name(path))
        yield short if uses[short] == 1 else full, path


def choose_skill(name: str, contexts: Sequence[SlotContext]) -> tuple[SlotContext, Skill]:
    """The skill that an agent asks for, from the mission's own memory first. Raises UsageError."""
    contexts = sorted(contexts, key=lambda context: (context.name != MISSION_SLOT, context.name))
    skills = [(context, skill) for context in contexts for skill in (*context.skills, *context.manual_skills)]

    def is_meant(path: str) -> bool:
        return f"/{canonical(_full_name(path))}".casefold().endswith(f"/{canonical(name)}".casefold())

    exact = [(context, skill) for context, skill in skills if skill.name == name]
    if meant := exact[:1] or [(context, skill) for context, skill in skills if is_meant(skill.path)]:
        context, skill = meant[0]
        if len(rivals := [other.name for holder, other in meant if holder is context]) > 1:
            raise UsageError(f"Several skills are called `{name}`. Name one of: {_some(rivals)}.")
        if skill in context.manual_skills:
            raise UsageError(
                f"`{skill.name}` has `disable-model-invocation`, so only the user starts it."
                f" If the user has asked for it, read {context.name}/{skill.path}."
            )
        return context, skill
    for warning in (warning for context in contexts for warning in context.warnings):
        if warning.path.startswith(f"{SKILLS_FOLDER}/") and is_meant(warning.path):
            raise UsageError(str(warning))
    known = [skill.name for context in contexts for skill in context.skills]
    known.sort(key=lambda other: name.casefold() not in other.casefold())
    raise UsageError(f"There is no skill `{name}`. There are: {_some(known)}.")


def _some(names: Sequence[str]) -> str:
    more = f", and {count(len(names) - _MOST_NAMED, 'other')}" if len(names) > _MOST_NAMED else ""
    return (", ".join(names[:_MOST_NAMED]) or "none") + more

"""Which of a memory's files are notes: those that are listed, searched, taken for skills, and tidied."""

import re

from policy.names import SKILLS_FOLDER

_TOOLS_OWN = re.compile(r"(?:^|/)(?:\.|(?:node_modules|__pycache__|__MACOSX)(?:/|\Z))")
_LOGSEQS_OWN = r"(?:^|/)logseq/(?:bak/|version-files/|[^/]*\.(?:edn|css|js)\Z)"
PICTURE = re.compile(
    r"(?i:\.(?:svg|png|jpe?g|gif|webp|avif|bmp|ico|tiff?|heic|eps|xpm|p[bgp]m|drawio|tldr|excalidraw(?:\.md)?))\Z"
)
_BACKUP = r"(?:~|\.(?:bak|orig|rej|sw[op])|(?:^|/)#[^/]*#)\Z"
# In capitals only, but for a README: `agents.md` may well be a note, and `changelog.md` a skill.
_INSTRUCTIONS = r"(?:^|/)(?:AGENTS?|CLAUDE|GEMINI)(?:\.local|\.override)?\.md\Z"
_ABOUT_SKILLS = (
    rf"^{SKILLS_FOLDER}/(?:.*/)?(?:(?i:readme(?:[._-][a-z]{{2}}(?:[_-][a-z]{{2,4}})?)?)"
    r"|LICEN[CS]E|CHANGELOG|CONTRIBUTING|CODE_OF_CONDUCT|SECURITY|PROPOSED_EDITS)(?i:\.md|\.txt)?\Z"
)
_NO_NOTE = re.compile("|".join([_LOGSEQS_OWN, PICTURE.pattern, _BACKUP, _INSTRUCTIONS, _ABOUT_SKILLS]))


def may_hold_notes(path: str) -> bool:
    """Whether a walk for notes enters this path."""
    return not _TOOLS_OWN.search(path)


def counts_as_note(path: str) -> bool:
    """Judges by the path alone. The caller also has to leave out binary files."""
    return may_hold_notes(path) and not _NO_NOTE.search(path)

"""Which links of a note lead nowhere, as Markdown, Obsidian, Logseq and Claude Code write them."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from urllib.parse import unquote

from fsmount.notes.front_matter import FRONT_BYTES, names_of
from policy.names import canonical
from policy.notes.encoding import is_note
from policy.notes.fences import not_prose
from policy.notes.scope import PICTURE, may_hold_notes
from policy.text import decode

# Code, a comment, a macro or a template's field, a tag, and an escaped bracket.
_NO_LINK = re.compile(r"(`+).*?\1|<!--.*?-->|\{\{.*?\}\}|<%.*?%>|#\[\[.*?\]\]|^[\s-]*tags::? .*|\\\[")
_LINK = re.compile(
    r"(?<![A-Za-z0-9\])])\[(?:[^\[\]]|\[[^\[\]]*\])*\]\(\s*(?:<([^<>]+)>|((?:[^\s()]|\([^\s()]*\))+)(?=\)|\s+[\"']))"
    r"|^ {0,3}\[[^\]^][^\]]*\]:\s+(\S+\.md)\b"
)
# With spaces inside its brackets it is a shell's test, and after a name an index.
_WIKI_LINK = re.compile(r"(?<![A-Za-z0-9\]])\[\[(?![\s:'\"$<])([^\[\]|#^\\]+)[^\[\]]*(?<!\s)\]\](?!\()")
# A journal has a page for every day, whether or not that has a file yet.
_DAY = re.compile(
    r"(?:\w+,? )?(?:\w+ \d\d?(?:st|nd|rd|th)?,? \d{4}|\d\d?\w{0,2}[ -]\w+[ -]\d{4})"
    r"|[\d\W_年月日]+(?:[A-Za-z]+day)?"
)
_ELSEWHERE = re.compile(r"[\w+.-]+:(?! )|[/~$<{(\[]|www\.|\Z|[^/]+@")
_DEEPEST_NAME, _LONGEST_LINE = 8, 10_000


class LinkTargets:
    """All that a link may lead to in one memory."""

    def __init__(self, paths: Collection[str], notes: Mapping[str, bytes]) -> None:
        self._paths, self._notes = set(map(canonical, paths)), notes
        self._file_names: set[str] = set()
        for path in filter(may_hold_notes, paths):
            parts = path.split("/")[-_DEEPEST_NAME:]
            self._file_names.update(_key("/".join(parts[start:])) for start in range(len(parts)))

    @cached_property
    def _aliases(self) -> set[str]:
        return {_key(name) for data in self._notes.values() for name in names_of(decode(data[:FRONT_BYTES]))}

    def _has_name(self, name: str) -> bool:
        return _key(name) in self._file_names or _key(name) in self._aliases

    def broken_in(self, path: str, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """The line, from 1, and the target of each broken link."""
        suspects = {at: line for at, line in enumerate(lines) if "]" in line}
        folder, code = posixpath.dirname(path), not_prose(lines) if suspects else ()
        for at, line in suspects.items():
            prose = "" if at in code else _NO_LINK.sub("", line[:_LONGEST_LINE])
            for name in _WIKI_LINK.findall(prose):
                if not (_DAY.fullmatch(name) or _ELSEWHERE.match(name) or self._has_name(name)):
                    yield at + 1, name
            for written in map("".join, _LINK.findall(prose)):
                target = unquote(re.split("[#?]", written)[0])
                if self._is_gone(canonical(target), folder):
                    yield at + 1, target

    def _is_gone(self, target: str, folder: str) -> bool:
        here = posixpath.normpath(posixpath.join(folder, target))
        if _ELSEWHERE.match(target) or re.match(r"\.\.?(?:/|\Z)", here) or self._paths & {here, target}:
            return False
        if is_note(target) or PICTURE.search(target):
            # Obsidian finds a file by its bare name, in any folder.
            return "/" in target or not self._has_name(target)
        # A path into a folder that the memory lacks is one of the project's, as in `src/main.py`.
        is_inside = "/" not in target or posixpath.dirname(here) in self._paths
        return is_inside and not self._has_name(target)


def _key(name: str) -> str:
    """One key for a page's name and editors' file names for it: `A/b c`, `a___b-c.md`, `a%2Fb_c.md`."""
    bare = re.sub(r"\.(?:md|markdown|org)\Z", "", canonical(unquote(name)).casefold())
    return re.sub(r"[\s_./:?*\"<>|-]+", " ", bare).strip()

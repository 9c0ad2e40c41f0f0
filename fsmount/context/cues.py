"""Whether a passage of a note names a file, or speaks of an error. For most calls, none may."""

import builtins
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fsmount.notes.bullets import headings_over
from fsmount.notes.terms import STOP_WORDS, words_of

# Many folders have a file of such a name, and most projects such a folder.
_USUAL_FILE = re.compile(
    r"(?i:__\w+__|index|main|mod|lib|app|utils?|types|config|conftest|readme|page|layout|route|package)\.\w+"
)
_USUAL_FOLDERS = ("src", "lib", "app", "apps", "pkg", "packages", "internal", "test", "tests", "main", "java")
_NEW_PASSAGE = re.compile(r"[-*+]\s|\d+[.)]\s|[|#]")
_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_FOLDERS = re.compile(r"(?<![\w.~@+-])(?<![:/]/)(?<!:)[\w.~@+-]*/(?:[\w.@+-]+/)*")
_CODE = re.compile(r"E(?!RROR|XCEPTION|XPECTED)[A-Z]{5,}|[A-Z]{1,6}-?\d{3,}|ERR_[A-Z_]+")
_USUAL_IN_ERRORS = STOP_WORDS.union(
    (name.lower() for name in dir(builtins) if name.endswith("Error")),
    """aborted access address already argument arguments assert assertion attribute bad bash build call
    called cannot character check class closed code column command compile connect connection couldn
    create data default defined denied directory doesn err errno error errors exception exist exists
    exit exited expected expecting fail failed failing failure failures false fatal file files find
    first found function get got import invalid key last line load log make message method missing
    module most must name named new no node non none not npm null number object one only open operation
    option out output package panic parse passed path permission please process properties property
    python read reading recent refused request required resolve response result return returned row rule
    run running see server set sh status stderr stop string syntax table target test tests time timed
    timeout too traceback true try type unable undefined unexpected unknown usage use used user using
    value version warning without write""".split(),  # noqa: SIM905
)
MOST_HOLDERS = 4
"""A word that more passages hold is not rare."""


class Passage(NamedTuple):
    """A bullet with those below it, a table's row, or a paragraph."""

    first: int
    """The index of its first line."""
    text: str
    heading: str


def passages_in(lines: Sequence[str]) -> Iterator[Passage]:
    headings, start = headings_over([*lines, ""]), None
    for at, line in enumerate([*lines, ""]):
        is_heading = at < len(lines) and at in headings[at + 1]
        if start is not None and (is_heading or not line.strip() or _NEW_PASSAGE.match(line)):
            above = "".join(lines[one] for one in headings[start][-1:])
            yield Passage(start, "\n".join(lines[start:at]), above)
            start = None
        if start is None and line.strip() and not is_heading:
            start = at


def names_of(path: str, top: str) -> list[str]:
    """The name of a file, and those of its folders below `top`, each with a slash."""
    *folders, name = path.removeprefix(f"{top}/").split("/")
    own = () if "" in folders else (folder for folder in folders if folder not in _USUAL_FOLDERS)
    return [name, *(f"{folder}/" for folder in own)]


def place_of(name: str, path: str, top: str, text: str) -> int | None:
    """Where `text` names the file at `path`, or a folder of it, by one of its `names_of`."""
    above = path[: path.rindex(f"/{name}")]
    end = r"(?![\w/-]|\.\w)" if name[-1] != "/" else r"(?![\w<{\[]|\.\w)"
    is_plain_word = not re.search(r"\.|/|.file$", name)
    for found in re.finditer(rf"(?<![\w.-]){re.escape(name)}{end}", text, re.ASCII):
        before = text[: found.start()]
        if before.endswith("/") and _leads_to(before, above):
            return found.start()
        if (
            not before.endswith("/")
            and not is_plain_word
            and (above == top or not _USUAL_FILE.fullmatch(name))
        ):
            return found.start()
    return None


def _leads_to(before: str, folder: str) -> bool:
    """Whether all the folders at the end of `before` are the last ones of `folder`."""
    for part in reversed(folder.split("/")):
        if not (part and re.search(rf"(?<![\w.-]){re.escape(part)}/\Z", before[-300:], re.ASCII)):
            break
        before = before[: -len(part) - 1]
    return not re.search(r"[^\s.*~`'\"(]/\Z", before[-2:])


def error_words(text: str) -> list[str]:
    """In order. A name such as `tax.py` is one word, and the folders before it are none."""
    return _WORD.findall(_FOLDERS.sub(" ", text).casefold())


def rare_words(complaint: str) -> set[str]:
    words = set(error_words(complaint)) - _USUAL_IN_ERRORS
    return {word for word in words if len(word) > 2 and not re.fullmatch(r"[\d.:-]+m?s?", word)}


def on_error(complaints: Sequence[str], texts: Sequence[str], common: Collection[str]) -> dict[int, str]:
    """The indices of those `texts` that speak of a complaint, the best first, each with a word of it.

    A word also counts inside a name of the text's, as `libpq` does in `libpq-dev`.
    """
    words = [error_words(text) for text in texts]
    held = [{*own, *words_of(text)} for own, text in zip(words, texts, strict=True)]
    found: dict[int, tuple[int, str]] = {}
    for complaint in complaints:
        rare = {word for word in rare_words(complaint) if word not in common}
        rare = {word for word in rare if sum(word in one for one in held) <= MOST_HOLDERS}
        codes = {word.casefold() for word in _WORD.findall(complaint) if _CODE.fullmatch(word)}
        phrases = {phrase for phrase in _phrases(error_words(complaint)) if rare.intersection(phrase)}
        for at, one in enumerate(held):
            shared = rare & one
            is_enough = len(shared) >= max(2, min(len(rare) / 2, 4))
            if shared and (is_enough or shared & codes or phrases & _phrases(words[at])):
                found[at] = max(found.get(at, (0, "")), (len(shared), max(sorted(shared), key=len)))
    return {at: found[at][1] for at in sorted(found, key=lambda at: (found[at][0], at), reverse=True)}


def _phrases(words: Sequence[str]) -> set[tuple[str, ...]]:
    triples = zip(words, words[1:], words[2:], strict=False)
    return {triple for triple in triples if len(set(triple) - STOP_WORDS) > 1}

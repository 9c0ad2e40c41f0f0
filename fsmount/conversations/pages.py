"""A conversation's Markdown page: writing it, and reading it back.

All that was said is quoted, and all else from a transcript is on one line, after words of ours. So a line
that starts with `#` or `-` is always ours.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from fsmount.programs.entries import AGENT, CUT_OFF, FAILED, TOOL, USER, Utterance, seconds
from policy.notes.secrets import masked_text
from policy.redacting import MARKER
from policy.text import clip, decode, one_line, printable
from policy.units import KIB, MIB, show_time

LARGEST_HEAD = 64 * KIB
LONGEST_MESSAGE = MIB
_LONGEST_CALL, _LONGEST_TITLE, _LONGEST_SLUG, _MOST_RUNS = 300, 80, 48, 100
_SHORTEST_PIECE, _LONGEST_ERROR = 6, 200
UNTITLED = "Untitled"
_TURN = re.compile(r"## (User|Agent), (\d{4}-\d\d-\d\d \d\d:\d\d) UTC(?: \((.+)\))?")
_PART_BYTES = 6 * KIB
_PIECE = re.compile(r".{1,500}$|.{150,500}[.!?。] ?(?<=[ 。])|.{150,500} |.{500}")
_FIELD = re.compile(r"^- (\w+): (`*) ?(.*?) ?\2$", re.MULTILINE)
# Code and escapes, which stay; then what a viewer would take for HTML or fetch as a picture.
_MARKUP = re.compile(
    r"^ *(```+)[^`\n]*\n(?s:.*?)(?:^ *\1|\Z)|\\.|(?<!`)(`+)(?!`)[^\n]{0,400}?(?<!`)\2(?!`)"
    r"|(<(?=[A-Za-z/!?])|(?<=!)\[)",
    re.MULTILINE,
)
_LIKE_A_TURN = re.compile(r"\n( *)(#{1,6}\W{1,9}(?:User|Agent),)")
_BLOCK = re.compile(r"^## .*|^- .*|^(?!## |- ).+(?:\n(?!## |- ).+)*", re.MULTILINE)
_CALL = re.compile(rf"(- ({CUT_OFF}|[\w.-]*)(?:: (`+).*?(?<!`)\3(?!`))?)(.*)")
_ERROR_LINE = re.compile(r"(?i:error|exception|fatal|panic)\S*:|\bFAIL(?:ED)?\b")


class Head(NamedTuple):
    title: str = ""
    program: str = ""
    """With its version."""
    conversation: str = ""
    """The program's id for it."""
    folder: str = ""
    branch: str = ""
    started: float = 0
    ended: float = 0
    runs: tuple[str, ...] = ()


class Turn(NamedTuple):
    line: int
    """Of its heading, from 1."""
    speaker: str
    time: float
    kind: str = ""
    """The user's `answer`, `refusal` or `approval`; the agent's `question`, `plan` or `subagent`."""


class Block(NamedTuple):
    """A message or a call, as a page has it."""

    speaker: str
    kind: str
    time: float
    body: str
    """Its lines. An approval or a refusal may have none."""
    mark: str = ""
    """After a call that was refused or has failed."""

    @property
    def text(self) -> str:
        return decode(unquoted(f"\n{self.body}".encode()))[1:]

    @property
    def tool(self) -> str:
        return found[2] if (found := _CALL.match(self.body)) else ""

    @property
    def voice(self) -> str:
        """All that the next block's heading depends on."""
        return self.kind or self.speaker


class Part(NamedTuple):
    """Where in a file a piece lies that is searched by itself. A note is one part."""

    offset: int = 0
    size: int = 0
    line: int = 1
    heading: str = ""
    """Of the turn in which it starts."""


def short_id(conversation: str) -> str:
    return re.sub(r"[^\w-]", "_", conversation[:8], flags=re.ASCII)


def page_name(head: Head, number: int = 1) -> str:
    """`number` tells pages apart that would have one name."""
    words = re.sub(r"[\x00-/:-@\[-`{-\xbf\u2000-\u2bff\s]+", "-", head.title.lower()).strip("-")
    slug = words if len(words.encode()) <= _LONGEST_SLUG else clip(words, _LONGEST_SLUG + 1).rsplit("-", 1)[0]
    slug = (slug or "untitled") + (f"-{number}" if number > 1 else "")
    return f"{show_time(head.started)[:10]}-{slug}-{short_id(head.conversation)}.md"


def name_may_hold_secret(name: str, head: Head) -> bool:
    """Whether the page was named before what is masked in its title was known for a secret."""
    return ", masked]" in head.title and name[10:] != page_name(head)[10:]


def without_title(name: str, head: Head) -> str:
    """A shell pattern for the page of this name."""
    return f"{name[:10]}-*-{short_id(head.conversation)}.md"


def title_from(text: str) -> str:
    return _shortened(text.strip().partition("\n")[0].lstrip("#> "), _LONGEST_TITLE) or UNTITLED


def render_head(head: Head) -> str:
    fields = [
        *((name, _code(value)) for name, value in _texts(head).items() if value),
        ("Started", show_time(head.started)),
        ("Ended", show_time(head.ended)),
        *(("Run", _code(run)) for run in head.runs[-_MOST_RUNS:]),
    ]
    title = re.sub(r"[\\<\[`]", r"\\\g<0>", one_line(head.title))
    return f"# {title}\n\n" + "".join(f"- {name}: {value}\n" for name, value in fields)


def _texts(head: Head) -> dict[str, str]:
    return {name.title(): getattr(head, name) for name in ("program", "conversation", "folder", "branch")}


def parse_head(page: str) -> Head:
    """The first LARGEST_HEAD characters of the page are enough. An older import may have missed a secret."""
    title, _, rest = page[:LARGEST_HEAD].partition("\n")
    pairs = [(name.lower(), value) for name, _, value in _FIELD.findall(rest.partition("\n## ")[0])]
    field = dict(pairs).get
    return Head(
        masked_text(re.sub(r"\\(.)", r"\1", title.removeprefix("# "))),
        *(field("program", ""), field("conversation", ""), field("folder", ""), field("branch", "")),
        *(seconds(field("started")), seconds(field("ended"))),
        tuple(value for name, value in pairs if name == "run"),
    )


def block_of(entry: Utterance, clean: Callable[[str], str]) -> Block:
    """`clean` takes secrets out, before anything is cut."""
    text = clean(entry.text[: LONGEST_MESSAGE + 64 * KIB])
    if entry.speaker == TOOL:
        tool = CUT_OFF if entry.tool == CUT_OFF else re.sub(r"[^\w.-]", "_", clean(entry.tool)[:80])
        subject = f": {_code(_shortened(text, _LONGEST_CALL))}" if text.strip() else ""
        error = _error_in(clean(entry.error)) if entry.outcome == FAILED else ""
        mark = f" ({entry.outcome}{f': {_code(error)}' if error else ''})" if entry.outcome else ""
        return Block(TOOL, "", entry.time, f"- {tool}{subject}", mark)
    if len(text) > LONGEST_MESSAGE:
        text = f"{text[:LONGEST_MESSAGE]}\n\n[The rest of this message is left out.]"
    return Block(entry.speaker, entry.kind, entry.time, _quoted(text) if text.strip() else "")


def _error_in(output: str) -> str:
    """The line that says most: one that names an error, or else the first after the exit code."""
    lines = [line for line in re.sub(r"\x1b\[[\d;]*m", "", output).split("\n") if line.strip()]
    lines = lines[1:] if len(lines) > 1 and lines[0].startswith("Exit code") else lines
    named = (line for line in lines if _ERROR_LINE.search(line[:_LONGEST_ERROR]))
    return _shortened(next(named, lines[0] if lines else "").strip(), _LONGEST_ERROR)


def render_blocks(blocks: Iterable[Block], previous: str = "") -> Iterator[str]:
    """`previous` is the voice of the block before."""
    for block in blocks:
        if block.speaker == USER or block.kind or previous not in (AGENT, TOOL):
            speaker, time = (
                "User" if block.speaker == USER else "Agent",
                datetime.fromtimestamp(block.time, UTC),
            )
            yield f"\n## {speaker}, {time:%Y-%m-%d %H:%M} UTC{f' ({block.kind})' if block.kind else ''}\n"
        gap = "" if previous == block.speaker == TOOL else "\n"
        yield f"{gap}{block.body}{block.mark}\n" if block.body else ""
        previous = block.voice


def blocks_in(page: str) -> list[Block]:
    """The inverse of `render_blocks`, but that a block has the time of its turn."""
    blocks, turn = list[Block](), Turn(0, AGENT, 0)
    for body in _BLOCK.findall(page, start) if (start := page.find("\n## ")) >= 0 else ():
        if heading := _turn_of(body, 0):
            turn = heading
            blocks += [Block(turn.speaker, turn.kind, turn.time, "")] if turn.kind else []
        elif call := _CALL.match(body):
            blocks.append(Block(TOOL, "", turn.time, call[1], call[4]))
        elif blocks and not blocks[-1].body and blocks[-1].kind == turn.kind:
            blocks[-1] = blocks[-1]._replace(body=body)
        else:
            blocks.append(Block(turn.speaker, turn.kind, turn.time, body))
    return blocks


def _quoted(text: str) -> str:
    lines = text.splitlines()
    text = "\n".join(lines if "".join(lines).isprintable() else map(printable, lines))
    if "<" in text or "![" in text:
        text = _MARKUP.sub(lambda found: f"\\{found[3]}" if found[3] else found[0], text)
        text = re.sub("<(?=(?i:/blockquote))", "&lt;", text)  # Also in code: viewers differ on what is code.
    return _LIKE_A_TURN.sub(r"\n\1\\\2", f"\n{text}").replace("\n", "\n> ").replace("> \n", ">\n")[1:]


def unquoted(page: bytes) -> bytes:
    """What was said, without what `_quoted` has added."""
    return re.sub(rb"(?<=\n)> ?|\\(?=[<\[#])", b"", page)


def _shortened(text: str, length: int) -> str:
    text = one_line(text[: 8 * length])
    return text if len(text) <= length else text[:length].rsplit(" ", 1)[0] + " …"


def _code(text: str) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {printable(text)} {ticks}" if "`" in text else f"`{printable(text)}`"


def turns_in(page: str) -> list[Turn]:
    """Lines end at `\\n` alone."""
    return [turn for number, line in enumerate(page.split("\n"), 1) if (turn := _turn_of(line, number))]


def _turn_of(line: str, number: int) -> Turn | None:
    found = line.startswith("## ") and _TURN.match(line)
    return Turn(number, found[1].lower(), seconds(f"{found[2]}Z"), found[3] or "") if found else None


def turn_at(turns: list[Turn], line: int) -> Turn | None:
    """Who spoke this line, and when. None for the head."""
    at = bisect_right(turns, line, key=lambda turn: turn.line)
    return turns[at - 1] if at else None


def parts_of(lines: Iterable[bytes], start: Part) -> Iterator[tuple[Part, bytes]]:
    """A page's turns, in parts of a few KiB. As the page grows, only its last part changes.

    The `lines` begin at the part `start`.
    """
    held, size, heading = list[bytes](), 0, start.heading
    for number, line in enumerate(lines, start.line):
        is_turn = line.startswith(b"## ")
        if (is_turn and not heading) or size >= (_PART_BYTES if is_turn else 2 * _PART_BYTES):
            yield from [(start._replace(size=size), b"".join(held))] if heading else ()
            start, held, size = Part(start.offset + size, 0, number, heading), [], 0
        heading = decode(line[:80]) if is_turn else heading
        held.append(line)
        size += len(line)
    yield start._replace(size=size), b"".join(held)


def spoken(text: str, part: Part) -> Iterator[tuple[str, Turn]]:
    """What was said in a part, in pieces that fit a prompt. Each has its turn, with its own line's number."""
    turn = _turn_of(part.heading, 0)
    for number, line in enumerate(text.split("\n"), part.line):
        if line[:2] not in ("> ", "- "):
            turn = _turn_of(line, number) or turn
        elif turn:
            for piece in filter(None, map(str.rstrip, _PIECE.findall(line.removeprefix("> ")))):
                yield piece, turn._replace(line=number)


def redacted_page(page: str, text: str) -> str:
    """With the marker for `text`, which on a page may be quoted, escaped or folded onto one line."""
    spelled = {"<": r"\\?(?:<|&lt;)", "[": r"\\?\[", "#": r"\\?#", "`": r"\\?`", "\\": r"\\\\?"}
    words = ("".join(spelled.get(c) or re.escape(c) for c in printable(word)) for word in text.split())
    page = re.sub(r"(?:\n>|[^\S\n])+".join(words), MARKER.decode(), page)
    # A title or a tool call may have been cut inside it.
    for length in range(_LONGEST_CALL, _SHORTEST_PIECE - 1, -1) if text[:_SHORTEST_PIECE] in page else ():
        page = page.replace(f"{text[:length]} …", f"{MARKER.decode()} …")
    return page

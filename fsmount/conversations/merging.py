"""Putting a transcript that was read from its start together with what its page has already.

Either may have what the other lacks. The page's wording stays, since it may have been redacted.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from fsmount.conversations.pages import Block
from fsmount.programs.entries import CUT_OFF, TOOL, USER
from fsmount.programs.tool_calls import ASKING, BOOKKEEPING, PLANNING, REPORTING
from policy.redacting import MARKER

_REDACTED = MARKER.decode()
_NOT_LISTED = {*BOOKKEEPING, *ASKING, *PLANNING, *REPORTING}


class Read(NamedTuple):
    """An entry of a transcript."""

    block: Block
    is_new: bool
    """No page of the project has had it."""
    digest: int
    """By which the archive knows it."""


def merged(
    page: Sequence[Block], ended: float, read: Sequence[Read], injected: Iterable[str], *, is_restored: bool
) -> tuple[list[Block], int]:
    """The page's blocks from now on, and how many of `read` are not its own, but a fork's copies.

    `ended` is the page's end. A block whose lines are all among the `injected` was nobody's words.
    """
    page = [block for block in page if block.mark or block.tool not in _NOT_LISTED]
    earlier = max((n + 1 for n, one in enumerate(read) if one.block.time < ended + 1), default=0)
    pairs = list(_pairs([_identity(one) for one in page], [_identity(one.block) for one in read[:earlier]]))
    copies = _copies_in(read, pairs[0][1] if pairs else None)
    if is_restored and pairs:  # What was said while it was deleted has been recorded, and is on no page.
        read = [one._replace(is_new=one.is_new or one.block.time >= ended) for one in read]
    blocks, old_from, new_from, foreign = list[Block](), 0, copies, "\n".join(injected)
    opening: Sequence[Read] = ()
    for old_at, new_at in [*pairs, (len(page), len(read))]:
        between = read[new_from:new_at]
        added = [one.block for one in between if one.is_new]
        kept = [old for old in page[old_from:old_at] if not _is_replaced(old, added, foreign)]
        if old_at == len(page):
            between = [*opening, *between]
        elif kept and not new_from and len(added) == len(between):
            opening, between = between, ()  # The transcript was written anew, with another start.
        blocks += _interleaved(kept, between)
        if old_at < len(page):
            blocks.append(read[new_at].block._replace(mark=page[old_at].mark or read[new_at].block.mark))
        old_from, new_from = old_at + 1, new_at + 1
    return blocks, copies


def _interleaved(kept: list[Block], read: Sequence[Read]) -> Iterator[Block]:
    """Of what lies between two matches. An entry that is not new stands for a block in other words."""
    waiting, redacted = deque(kept), [old for old in kept if _REDACTED in old.body]
    known = sum(not one.is_new for one in read)
    for block, is_new, _ in read:
        while len(waiting) > known and waiting[0].time <= block.time:
            yield waiting.popleft()
        if not is_new:
            known -= 1
            yield from [waiting.popleft()] if waiting and waiting[0].speaker == block.speaker else ()
        elif not any(_is_redacted_in(old, block) for old in redacted):
            yield block
    yield from waiting


def _identity(block: Block) -> tuple[str, str, float]:
    return block.speaker, block.body, block.time // 60 if block.speaker == USER else 0


def _pairs(
    old: Sequence[object], new: Sequence[object], *, is_rough: bool = True
) -> Iterator[tuple[int, int]]:
    """The indexes of those that are the same. A rough pass, without the commonest, keeps it quick."""
    same = next(
        (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    yield from ((n, n) for n in range(same))
    old, new = old[same:], new[same:]
    for tag, a, a_end, b, b_end in SequenceMatcher(None, old, new, autojunk=is_rough).get_opcodes():
        if tag == "equal" or (tag == "replace" and is_rough):
            inner = _pairs(old[a:a_end], new[b:b_end], is_rough=False)
            yield from ((same + a + one, same + b + other) for one, other in inner)


def _copies_in(read: Sequence[Read], first_match: int | None) -> int:
    """A fork starts with copies. An older import took only some kinds of them, so some look new."""
    end = len(read) if first_match is None else first_match
    known = [n for n in range(end) if not read[n].is_new]
    if not known or not all(_was_left_out(one.block) for one in read[: known[0]]):
        return 0
    return next((n for n in range(known[-1] + 1, end) if not _is_aftermath(read[n].block)), end)


def _was_left_out(block: Block) -> bool:
    return _is_aftermath(block) or block.body.startswith("> /")


def _is_aftermath(block: Block) -> bool:
    return bool(block.kind) or block.tool == CUT_OFF


def _is_redacted_in(old: Block, block: Block) -> bool:
    """Whether `old` is `block` with a redaction that the fingerprints have not found again."""
    return old.body.count(_REDACTED) > block.body.count(_REDACTED) and block.body.startswith(
        old.body.partition(_REDACTED)[0]
    )


def _is_replaced(old: Block, added: Sequence[Block], foreign: str) -> bool:
    """Whether it was injected, or is the start of a message that an older import cut short."""
    if old.speaker == TOOL or not old.body:
        return False
    lines = [line.strip() for line in old.text.split("\n")]
    fuller = (block.text for block in added if block.speaker == USER and block.time // 60 == old.time // 60)
    return any(
        all(line in text for line in lines) for text in (foreign, *(fuller if old.speaker == USER else ()))
    )

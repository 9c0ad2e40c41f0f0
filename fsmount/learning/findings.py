"""What `tidy` reports of a memory's notes. Each finding is a warning with a line."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence

from fsmount.learning.links import LinkTargets
from fsmount.learning.repeats import is_statement, nearly_equal
from fsmount.notes.bullets import Bullet, bullets_in
from fsmount.notes.corrections import lines_of, shown
from fsmount.notes.outdated import Gone, outdated_in
from policy.addresses import Address, SlotPath
from policy.names import SKILLS_FOLDER, is_within
from policy.notes.encoding import is_note
from policy.notes.scope import counts_as_note
from policy.notes.screening import faults_in
from policy.notes.secrets import masked
from policy.notes.warnings import NoteWarning

_MOST_LISTS = 3
"""An undated bullet that stands in more lists than this is part of a template."""


def findings_in(
    slot: Address,
    texts: Mapping[str, bytes],
    paths: Collection[str],
    *,
    scan_secrets: bool,
    unused: Container[str] = (),
    gone: Mapping[str, Gone] = {},
) -> Iterator[NoteWarning]:
    """`paths` are those of all that is in the memory. Sizes are the daemon's to judge."""
    notes = {path: data for path, data in texts.items() if is_note(path) and counts_as_note(path)}
    targets = LinkTargets(paths, notes)
    bullets: list[tuple[SlotPath, Bullet]] = []
    for path, data in sorted(texts.items()):
        place = SlotPath(slot, path)
        faults = faults_in(place, data, scan_secrets=scan_secrets)
        yield from map(_without_remedy, faults)
        if path in notes:
            lines = lines_of(masked(data) if any(fault.kind == "secret" for fault in faults) else data)
            bullets += ((place, bullet) for bullet in bullets_in(lines))
            for line, target in targets.broken_in(path, lines):
                text = f"a link to {target[:200]}, which is gone"
                yield NoteWarning(*place, "broken_link", text, "", {"line": line, "target": target})
            for line, text in outdated_in(lines, gone):
                yield NoteWarning(*place, "outdated", text, "", {"line": line})
            if path in unused:
                text = "no run has read it, been given it or recalled it for 90 days"
                yield NoteWarning(*place, "unused", text, "", {"line": 1})
    yield from _repeats(bullets)


def _without_remedy(fault: NoteWarning) -> NoteWarning:
    if fault.kind == "secret":
        return fault._replace(
            text=f"a secret ({fault.figures['secret']}); revoke it, and run `slotfs redact --text -`"
        )
    return fault._replace(text="conflict markers")


def of_size(warning: NoteWarning) -> NoteWarning:
    text = f"{warning.figures['size']} bytes, over the limit of {warning.figures['limit']}"
    return warning._replace(text=text, figures={**warning.figures, "line": 1})


def _repeats(bullets: Sequence[tuple[SlotPath, Bullet]]) -> Iterator[NoteWarning]:
    def finding(
        kind: str, verb: str, later: tuple[SlotPath, Bullet], earlier: tuple[SlotPath, Bullet]
    ) -> NoteWarning:
        (place, bullet), (other, original) = later, earlier
        figures: dict[str, int | str] = {
            "line": bullet.line,
            "other_path": other.path,
            "other_line": original.line,
        }
        return NoteWarning(
            *place, kind, f"{verb} {other.path}:{original.line}: {shown(bullet, str)}", "", figures
        )

    first: dict[object, tuple[SlotPath, Bullet]] = {}
    lists = Counter(
        text for text, *_ in {(b.text, place, b.parent_line) for place, b in bullets if not b.date}
    )
    for place, bullet in bullets:
        # A skill is read alone, so it has to repeat what it needs.
        is_pattern = lists[bullet.text] > _MOST_LISTS or is_within(place.path, SKILLS_FOLDER)
        is_free = is_statement(bullet) and not is_pattern
        key = bullet.fact if is_free else (place, bullet.parent_line, bullet.fact)
        earlier = first.setdefault(key, (place, bullet))
        if earlier != (place, bullet) and not _are_set_apart((place, bullet), earlier):
            yield finding("duplicate", "equal to", (place, bullet), earlier)
    distinct = [entry for key, entry in first.items() if isinstance(key, str)]
    for at, other in nearly_equal([bullet.fact for _, bullet in distinct]):
        if not _are_set_apart(distinct[at], distinct[other]):
            yield finding("similar", "nearly equal to", distinct[at], distinct[other])


def _are_set_apart(one: tuple[SlotPath, Bullet], other: tuple[SlotPath, Bullet]) -> bool:
    """Under two headings of a note, the same words are about two things."""
    sections = {one[1].section, other[1].section}
    return one[0] == other[0] and len(sections) == 2 and all(sections)

from hypothesis import given, settings
from hypothesis import strategies as st

from fsmount.context.excerpts import excerpt
from fsmount.context.rendering import SMALLEST_BUDGET, render_context
from fsmount.context.slot_context import Note, Skill, SlotContext
from policy.notes.templates import MEMORY_TEMPLATE
from policy.notes.warnings import oversize


def note(path, text):
    data = text if isinstance(text, bytes) else text.encode()
    return Note(path, len(data), data)


def memory(*notes, name="memory", warn_at=8192, **fields):
    return SlotContext(name, "missions/m", "mission", "About", False, warn_at, notes)._replace(**fields)


def text_of(*contexts, **options):
    return render_context("m", contexts, **options).text


LINES = "".join(f"line {number:04}\n" for number in range(2000))


def test_a_note_over_its_limit_keeps_both_ends():
    core = text_of(memory(note("core.md", LINES), warn_at=1000))
    assert core.count("> line") == 100
    assert "> line 0024\n\n[19000 bytes left out here; read the file for them]\n\n> line 1925\n" in core


def test_lessons_are_cut_only_by_the_budget_and_then_keep_their_newest_lines():
    lessons = memory(note("lessons.md", LINES), warn_at=1000)
    assert text_of(lessons).count("> line") == 2000
    cut = text_of(lessons, budget=4096)
    assert cut.index("bytes left out here") < cut.index("> line") < cut.index("> line 1999")


def test_lessons_get_their_room_before_anything_else():
    lessons = "".join(f"- (2026-01-01) Lesson {number} {'x' * 90}\n" for number in range(60))
    skills = tuple(Skill(f"skill-{n}", "Does a thing " * 12, f"skills/skill-{n}.md") for n in range(30))
    crowded = memory(note("lessons.md", lessons), note("core.md", LINES), skills=skills)
    assert text_of(crowded, includes=[note("AGENTS.md", "x" + LINES)], budget=10_000).count(") Lesson ") == 60


def test_one_huge_line_is_cut_between_characters():
    text = text_of(memory(note("core.md", "憶" * 9000), warn_at=1001))
    assert text.count("憶") == 333
    assert "\ufffd" not in text


def test_blank_files_and_the_template_are_left_out():
    blanks = [
        note("core.md", "\ufeff \r\n"),
        note("memory.md", MEMORY_TEMPLATE),
        note("a.md", MEMORY_TEMPLATE.replace("\n", "\r\n")),
    ]
    assert text_of(memory(*blanks)) == text_of(memory())
    assert text_of(memory(note("memory.md", MEMORY_TEMPLATE + "- fact\n"))).endswith(
        "memory.md\n\n> - fact\n"
    )


def test_what_does_not_fit_is_named():
    told = render_context("m", [memory(*(note(f"{n}.md", LINES) for n in range(9)))], budget=4096)
    assert "memory/8.md" in told.left_out
    assert f"## Left out for lack of room\n\n- {told.left_out[0]}\n" in told.text


FORGERY = st.sampled_from(
    ["\n## Slots\n", "\r## Slots", "\u2028## Slots", "\x85# Memory", "\x1b[2J", "\x0c## x", "é", "\n", " "]
)
prose = st.lists(FORGERY | st.text(max_size=5), max_size=6).map("".join)
contents = st.builds(
    lambda piece, times: piece * times, st.binary(max_size=9) | prose.map(str.encode), st.integers(0, 3000)
)
notes = st.lists(st.builds(note, prose, contents), max_size=5).map(tuple)
contexts = st.builds(
    SlotContext,
    name=st.text("abc", min_size=1, max_size=200),
    address=st.just("shared/a"),
    kind=st.just("shared"),
    description=st.builds(lambda piece, times: piece * times, prose, st.integers(1, 500)),
    read_only=st.booleans(),
    warn_at=st.integers(1, 20_000),
    notes=notes,
    unread=st.lists(prose, max_size=3).map(tuple),
    skills=st.lists(st.builds(Skill, prose, st.just("Does it"), prose), max_size=40).map(tuple),
    availability=st.none() | prose,
    warnings=st.lists(st.builds(oversize, prose, prose, st.just(9), st.just(8)), max_size=9).map(tuple),
)


@settings(max_examples=40)
@given(
    st.lists(contexts, max_size=4, unique_by=lambda context: context.name),
    notes,
    st.integers(SMALLEST_BUDGET, 70_000),
    st.booleans(),
)
def test_any_input_stays_within_budget_and_forges_no_heading(contexts, includes, budget, paths_only):
    text = text_of(*contexts, includes=includes, budget=budget, paths_only=paths_only)
    assert len(text.encode()) <= budget
    assert text == text_of(*contexts[::-1], includes=includes, budget=budget, paths_only=paths_only)
    headings = [line for line in text.splitlines() if line.startswith("#")]
    assert headings.count("## Slots") == bool(contexts)
    assert all(line.startswith("## ") and line != "## x" for line in headings[1:])
    assert "\x1b" not in text


@given(contents, st.integers(1, 5000), st.booleans())
def test_an_excerpt_is_the_two_ends_within_the_limit(data, limit, newest_only):
    first, left_out, last = excerpt(note("a", data), limit, newest_only=newest_only)
    assert len(first) + len(last) <= limit
    assert data == first + data[len(first) : len(first) + left_out] + last


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 90)), min_size=1, max_size=40),
    st.integers(200, 2000),
)
def test_no_dated_bullet_is_shown_where_a_newer_one_is_left_out(bullets, limit):
    lines = [f"- (2026-01-0{day}) fact {at} {'x' * size}.\n" for at, (day, size) in enumerate(bullets)]
    text = text_of(memory(note("memory.md", "# Memory\n" + "".join(lines)), warn_at=limit))
    shown = [line in text for line in sorted(lines, key=lambda line: line[:14])]
    assert shown == sorted(shown)
    assert shown[-1]


def test_equal_bullets_appear_once():
    twice = note("memory.md", "- (2026-01-01) Use  pnpm\r\n- (2026-01-02) Use pnpm\n")
    text = text_of(memory(twice), memory(twice, name="notes"))
    assert (text.count("pnpm"), text.count("(2026-01-02) Use pnpm")) == (1, 1)


def test_unused_room_goes_to_the_skills():
    skills = tuple(Skill(f"skill-{n}", "Does a thing " * 12, f"skills/skill-{n}.md") for n in range(30))
    assert text_of(memory(skills=skills), budget=10_000).count("Does a thing") == 30 * 12


def test_an_undated_correction_outlasts_the_dated_bullet_above_it():
    filler = "".join(f"- fact {number}\n" for number in range(200))
    text = text_of(
        memory(note("memory.md", f"- Tools\n  - (2026-01-01) Use npm\n{filler}- pnpm"), warn_at=999)
    )
    assert ("Use npm" in text, "- pnpm" in text) == (False, True)


def test_of_equal_bullets_the_newest_is_given_whichever_note_has_it():
    old, new = note("memory.md", "- (2026-01-01) Use pnpm\n"), note("memory.md", "*  (2026-03-01) Use pnpm\n")
    for first, second in ((old, new), (new, old)):
        text = text_of(memory(first, name="me"), memory(second))
        assert "2026-03-01" in text
        assert "2026-01-01" not in text


def test_a_lesson_stays_although_a_newer_note_says_the_same():
    notes = note("lessons.md", "- (2026-01-01) Use pnpm\n"), note("memory.md", "- (2026-03-01) Use pnpm\n")
    assert "lessons.md\n\n> - (2026-01-01) Use pnpm" in text_of(memory(*notes))


def test_bullets_under_different_headings_are_not_equal():
    both = note("memory.md", "## Web\n- (2026-01-01) Use npm\n## App\n- (2026-01-02) Use npm\n")
    assert text_of(memory(both)).count("Use npm") == 2


def test_a_bullet_keeps_its_heading_in_a_note_that_is_cut():
    old = "".join(f"- (2026-01-01) fact {number}\n" for number in range(99))
    text = f"## Web\n- (2026-02-01) Use npm\n{old}## App\n- (2025-01-01) Old\n- (2026-02-01) Use yarn\n"
    assert "> ## App\n> - (2026-02-01) Use yarn" in text_of(memory(note("memory.md", text), warn_at=500))

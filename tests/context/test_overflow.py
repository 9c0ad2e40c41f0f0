import itertools

from fsmount.context.overflow import continuation, overflow_of
from tests.context.test_hooks import Program
from tests.context.test_rendering import memory, note, text_of
from tests.support.site import eventually


def bullets(word, number):
    return [f"- (2026-01-01) {word} {at} is to be kept in mind, {'always ' * 9}\n" for at in range(number)]


def instalments(context):
    whole, texts = text_of(context), [text_of(context, budget=10_000)]
    waiting = overflow_of(whole, texts[0])
    while waiting:
        text, waiting = continuation("m", whole, waiting, 10_000)
        texts.append(text)
    assert max(len(text.encode()) for text in texts) <= 10_000
    return texts


def test_every_line_comes_once_and_the_lessons_first():
    lessons, facts = bullets("Lesson", 200), bullets("Fact", 70)
    text = "".join(
        instalments(memory(note("lessons.md", "".join(lessons)), note("memory.md", "".join(facts))))
    )
    assert {text.count(line) for line in lessons + facts} == {1}
    assert text.rindex(") Lesson ") < text.index(") Fact ")


def test_a_lesson_longer_than_a_hook_comes_in_pieces():
    assert "".join(instalments(memory(note("lessons.md", "- " + "憶" * 9000)))).count("憶") >= 9000


def test_a_line_that_comes_later_has_its_heading():
    text = "".join(["## Web\n", *bullets("Lesson", 100), "## App\n", *bullets("Lesson", 100)])
    later = instalments(memory(note("lessons.md", text)))[1:]
    assert all("lessons.md\n\n> ## " in one for one in later)
    assert later


def test_the_next_prompts_bring_what_the_hook_had_no_room_for(site):
    program, folder = Program(site), site.tree / "missions/shop"
    program.start()
    lessons, facts = bullets("Lesson", 100), bullets("Fact", 70)
    (folder / "lessons.md").write_text("".join(lessons))
    (folder / "memory.md").write_text("".join(facts))
    texts = [program.text("SessionStart", source="compact")]
    site.slotfs("forget", "--mission", "shop", facts.pop()[15:22])
    texts += itertools.islice(iter(lambda: program.ask("yes"), ""), 5)
    assert len(texts) == 3
    assert {"".join(texts[:2]).count(line) for line in lessons} == {1}
    assert "".join(texts).count(") Fact ") == len(facts)


def test_the_lessons_of_a_memory_that_was_unavailable_come_when_it_is_back(site):
    program, disk = Program(site), site.root / "disk"
    disk.mkdir()
    (disk / "lessons.md").write_text("- Tag first\n")
    site.configure(f"""
memory "far" {{ description = "On another disk" }}
backend "shared/far" {{
  type = "directory"
  path = "{disk}"
}}
mission "zoo" {{ memories = [memories.far] }}
project "zoo" {{ folders = ["{program.folder}"] }}
""")
    disk.rename(site.root / "away")
    assert "Tag first" not in program.start()
    assert program.ask("yes") == ""
    (site.root / "away").rename(disk)
    assert "Tag first" in eventually(lambda: program.ask("yes"))
    assert program.ask("yes") == ""

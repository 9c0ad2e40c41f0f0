import contextlib

from fsmount.recall.index import Index, IndexLost
from fsmount.recall.note_parts import parts_of_note
from fsmount.vfs.observers.contents import NoteEntry
from tests.policy.test_secrets import private_key

FILLER = f"{'filler ' * 20}\n" * 8000


def places(site, query):
    return [(hit["first_line"], hit["text"]) for hit in site.json("recall", query)["hits"]]


def test_a_note_of_over_a_mebibyte_is_searched_with_its_line_numbers(site):
    bullets = [f"- (2026-01-01) The {place} walrus" for place in ("first", "middle", "last")]
    (site.notes / "log.md").write_text(f"\n{FILLER}".join(bullets))
    assert sorted(places(site, "walrus")) == list(zip((1, 8002, 16003), bullets, strict=True))


def test_a_key_that_two_parts_share_is_masked_in_both(site):
    key = private_key()
    second = list(parts_of_note(FILLER.encode()))[1][0]
    (site.notes / "log.md").write_text(f"{FILLER[: second.offset - 282]}{key}\nwalrus\n{FILLER}")
    reply = site.slotfs("recall", "walrus").stdout
    assert "walrus" in reply
    assert [line for line in key.split("\n")[1:-2] if line in reply] == []


def test_a_long_note_is_indexed_in_turns():
    with contextlib.closing(Index(None)) as index:
        with contextlib.suppress(IndexLost):  # A new one says that it is empty.
            index.titles()
        rest = index.update([NoteEntry("log.md", 7, f"{FILLER * 3}walrus".encode())])
        assert index.stamps("") != {"log.md": 7}
        assert index.update(rest) == []
        assert index.stamps("") == {"log.md": 7}
        assert len(index.best(["walrus"], 9).best) == 1
        assert len(index.titles()) == 1


def test_equal_bullets_are_given_once_for_each_heading(site):
    text = "## Web\n- (2026-01-03) Use npm\n- (2026-01-01) Use npm\n## App\n- (2026-01-02) Use npm\n"
    (site.notes / "tools.md").write_text(text)
    assert sorted(line for line, _ in places(site, "npm")) == [2, 5]

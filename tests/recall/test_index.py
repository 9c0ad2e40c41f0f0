import contextlib
import random

import pytest

from fsmount.recall.index import Index, IndexLost
from fsmount.vfs.observers.contents import NoteEntry


def updated(index, stamp):
    with contextlib.suppress(IndexLost):  # A new one says that it is empty.
        index.titles()
    index.update([NoteEntry("page.md", stamp)])
    return index


@pytest.mark.parametrize("seed", range(5))
def test_a_page_that_changes_is_indexed_as_a_new_one_would_be(tmp_path, seed):
    chance, turns, head = random.Random(seed), [], "# Title\n\n"
    with contextlib.closing(Index(tmp_path / "kept.db", str(tmp_path))) as kept:
        for step in range(25):
            said = "".join(f"> word{step} {'filler ' * 40}\n" for _ in range(chance.randrange(1, 40)))
            turns.append(f"## User, 2026-01-01 10:{step:02} UTC\n\n{said}\n")
            if chance.random() < 0.2:
                head += "- More\n"
            if chance.random() < 0.2:
                at = chance.randrange(len(turns))
                turns[at] = turns[at].replace("word", "gone")
            (tmp_path / "page.md").write_text(head + "".join(turns))
            with contextlib.closing(Index(None, str(tmp_path))) as fresh:
                updated(kept, step), updated(fresh, step)
                for word in ("filler", f"word{chance.randrange(step + 1)}"):
                    places = [
                        sorted(part for _, part, _ in one.best([word], 1000).best) for one in (kept, fresh)
                    ]
                    assert places[0] == places[1]
                assert kept.stamps("") == {"page.md": step}
            assert kept.best(["filler"], 1).best

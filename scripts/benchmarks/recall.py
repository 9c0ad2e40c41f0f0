"""Search over many notes: against ripgrep, and what the index costs everything else."""

import os
import random
import subprocess
import sys
import time
from itertools import accumulate
from statistics import median, quantiles

from benchmarks.daemon import probe
from benchmarks.rigs import Slotfs, fill, print_table, timed
from benchmarks.workloads import put

_NOTES, _NOTE_BYTES, _WORDS = 25_000, 6000, 60_000
_QUERIES, _SAVES = 20, 300


class Prose:
    """Made-up words, of which the nth is n times as rare as the first, as in any language."""

    def __init__(self):
        self._chance = chance = random.Random(0)
        syllables = [start + vowel for start in "bcdfghklmnprstvz" for vowel in "aeiou"]
        words = ("".join(chance.choices(syllables, k=2 + min(rank // 300, 2))) for rank in range(_WORDS))
        self._words = list(dict.fromkeys(words))
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def words(self, count):
        return self._chance.choices(self._words, cum_weights=self._weights, k=count)

    def note(self):
        words = self.words(_NOTE_BYTES // 5)
        lines = (" ".join(words[at : at + 14]) for at in range(0, len(words), 14))
        return ("# " + "\n".join(lines))[:_NOTE_BYTES]

    def query(self):
        """Four words, without the commonest fifty: those would be stop words."""
        return [word for word in self.words(50) if word not in self._words[:50]][:4]


def recall(top, rounds):
    ours, prose = Slotfs(top), Prose()
    ours.store.mkdir(0o700)
    folder = ours.store / "memories/shared/notes"
    for number in range(_NOTES):
        (folder / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"d{number // 100}/n{number}.md").write_text(prose.note())
    probed = fill(ours.plant_scratchpad("probed"), 60_000)
    os.sync()
    with ours.mounted():
        _indexing(ours, (f"{ours.scratchpads}/probed/{path}" for _ in range(1000) for path in probed))
        _queries(ours, folder, prose, rounds)
        with open(f"/proc/{ours.daemon.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        size = (ours.store / ".slotfs/index/shared/notes.db").stat().st_size
        print_table(["the daemon at most, MB", "the index on disk, MB"], [[peak // 1000, size // 10**6]])
    _saves(top, prose, rounds)


def _ask(ours, words):
    return (ours.memory / ".slot/recall" / " ".join(words)).read_text()


def _indexing(ours, paths):
    def worst_during(code):
        busy = subprocess.Popen([sys.executable, "-c", code], cwd=ours.memory)
        return quantiles(probe(paths, busy), n=100)[-1]

    started = time.perf_counter()
    busy = worst_during("while 'incomplete' in open('.slot/recall/word').read(): pass")
    seconds = time.perf_counter() - started
    idle = worst_during("import time; time.sleep(10)")
    print_table(
        ["indexing, s", "99th percentile of another slot's `stat`, ms", "when idle, ms", "idle = 1"],
        [[seconds, busy * 1000, idle * 1000, busy / idle]],
    )


def _queries(ours, folder, prose, rounds):
    def ripgrep(words):
        patterns = [f"--regexp={word}" for word in words]
        subprocess.run(["rg", "-il", *patterns, folder], check=True, stdout=subprocess.PIPE)

    samples = []
    for words in (prose.query() for _ in range(_QUERIES * rounds // 3)):
        samples.append((timed(lambda w=words: _ask(ours, w)), timed(lambda w=words: ripgrep(w))))
    own, peer = map(median, zip(*samples, strict=True))
    print_table(["a query, ms", "`rg -il`, ms", "ripgrep = 1"], [[own * 1000, peer * 1000, own / peer]])


def _saves(top, prose, rounds):
    """The peer is the same daemon, whose indexer has been made to do nothing."""
    indexed, plain = Slotfs(top / "indexed"), Slotfs(top / "plain")
    plain.patch(
        "from fsmount.recall.indexer import Indexer\nIndexer.changed = lambda *arguments, **keywords: None\n"
    )

    def save(ours, texts):
        for number, text in enumerate(texts):
            put(ours.memory / "draft.tmp", text)
            os.replace(ours.memory / "draft.tmp", ours.memory / f"{number}.md")

    with indexed.mounted(), plain.mounted():
        ratios = []
        for number in range(3 * rounds):
            _ask(indexed, ["word"])
            texts = [prose.note().encode() for _ in range(_SAVES)]
            pair = (indexed, plain) if number % 2 else (plain, indexed)
            seconds = {ours: timed(lambda ours=ours, texts=texts: save(ours, texts)) for ours in pair}
            ratios.append(seconds[indexed] / seconds[plain])
    print_table(["a save, with no index = 1"], [[median(ratios)]])

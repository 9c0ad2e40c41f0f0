"""What a query's word finds, with notes of all languages in one index."""

import contextlib

import pytest

from fsmount.notes.terms import terms_of
from fsmount.recall.hits import Recalled
from fsmount.recall.index import Index, IndexLost, NoteEntry, ranked_lines
from fsmount.recall.ranking import Candidate
from fsmount.recall.selection import Selection
from policy.addresses import Address, SlotPath

# What a note says, and another form of it.
FORMS = {
    "arabic": ("المكتبات", "مكتبة"),
    "armenian": ("քաղաքներում", "քաղաք"),
    "basque": ("liburuetan", "liburuak"),
    "catalan": ("finestres", "finestra"),
    "czech": ("zálohami", "záloha"),
    "danish": ("nøglerne", "nøglen"),
    "dutch": ("vergaderingen", "vergadering"),
    "dutch, a long vowel": ("straten", "straat"),
    "estonian": ("raamatutega", "raamatud"),
    "finnish": ("palvelimella", "palvelimen"),
    "french": ("chevaux", "cheval"),
    "french, a verb": ("déployées", "déployer"),
    "german": ("Häusern", "Haus"),
    "german, spelled out": ("Schlüssel", "Schluessel"),
    "german, the other way": ("Groessen", "Größe"),
    "greek": ("αντιγράφων", "αντίγραφα"),
    "hindi": ("किताबों", "किताबें"),
    "hungarian": ("könyvekben", "könyvet"),
    "indonesian": ("membaca", "dibaca"),
    "irish": ("bhfuinneog", "fuinneog"),
    "italian": ("chiavi", "chiave"),
    "lithuanian": ("knygomis", "knygą"),
    "polish": ("hasłami", "hasło"),
    "portuguese": ("configurações", "configuração"),
    "romanian": ("parolelor", "parola"),
    "russian": ("новые", "новый"),
    "russian, a noun": ("сервере", "серверами"),
    "serbian": ("лозинком", "лозинке"),
    "serbian, in Latin letters": ("ključevima", "ključeve"),
    "spanish": ("guardamos", "guardar"),
    "spanish, without accents": ("canción", "canciones"),
    "swedish": ("flickorna", "flickan"),
    "tamil": ("புத்தகங்கள்", "புத்தகம்"),
    "turkish": ("İşlemlerde", "işlemler"),
}


def searching(*texts):
    index = Index(None)
    with contextlib.suppress(IndexLost):
        index.stamps("")
    index.update([NoteEntry(str(at), 1, text.encode()) for at, text in enumerate(texts)])

    def search(query):
        best, census = index.best(terms_of(query), 100)
        notes = [
            Candidate(SlotPath(Address("shared/a"), path), [texts[int(path)]], 0, path) for path, _, _ in best
        ]
        return [
            hit.text
            for hit in Selection(notes, 30, 4000, Recalled([]))
            .choose(ranked_lines(notes, census).scores)
            .hits
        ]

    return search


@pytest.fixture(scope="module")
def mixed():
    return searching(*(written for written, _ in FORMS.values()))


@pytest.mark.parametrize(("written", "asked"), FORMS.values(), ids=FORMS)
def test_word_forms(mixed, monkeypatch, written, asked):
    monkeypatch.setattr("fsmount.recall.index.one_typo_from", lambda word: ())
    assert mixed(asked) == [written]


@pytest.mark.parametrize("name", ["C", "C#", "C++", "F#", ".NET", "R&D"])
def test_names_with_signs(name):
    notes = [f"The {other} tools" for other in ("C", "C#", "C++", "F#", ".NET", "R&D", "net", "R")]
    assert searching(*notes)(f"{name} tools")[0] == f"The {name} tools"


def test_a_longer_name_is_found_without_its_sign():
    assert searching("Built with GTK+", "gtk")("gtk") == ["gtk", "Built with GTK+"]


def test_the_word_itself_comes_before_one_that_it_starts():
    assert searching("kube here", "Kubernetes here", "cube here")("kube") == ["kube here", "Kubernetes here"]


@pytest.mark.parametrize(
    "typo", ["postgers", "potgres", "posttgres", "bostgres", "pos", "хранилеще"], ids=range(6)
)
def test_one_typo(typo):
    assert searching("postgres хранилище")(typo)


@pytest.mark.parametrize("query", ["pastgers", "5433", "cat", "po"])
def test_what_is_no_typo(query):
    assert searching("postgres 5432 cut")(query) == []

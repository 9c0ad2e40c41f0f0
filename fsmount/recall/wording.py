"""What a sentence does in a conversation, as far as its wording tells.

The cues are English, but for the question mark, a yes and a no. In another language, what is quoted rests
mostly on a page's structure.
"""

import functools
import operator
import re
from collections.abc import Callable

from fsmount.notes.terms import STOP_WORDS, english_stems, folded, words_of


def _cue(*patterns: str) -> Callable[[str], bool]:
    """A test for whether a text has one of them, in any case. An apostrophe may be curly."""
    search = re.compile(rf"\b(?:{'|'.join(patterns)})\b".replace("'", "['\u2019]")).search
    return lambda text: bool(search(text.lower()))


# These say what to do, or could stand in a request to any project. A small memory cannot tell that itself.
_EVERYDAY = frozenset(
    english_stems(
        """actually add again ago agree ahead already another anything around back bad because better bit
        break bring broken bug build call change check clean code commit consider continue create
        currently decide decision delete didn discuss doesn don done down each earlier else error even
        every everything explain fail feedback file find fine first fix folder follow function get give go
        good got great happen help here implement instead isn issue just keep know last let lgtm like line
        list little look make many maybe mean more move much need new next no not nothing now off ok okay
        old one only open other out over perfect please pr problem proceed push put read really remember
        remind remove rename review right run said same say second see seem set settle show since
        something sorry sound start still stop summary sure take tell test thank thing think through time
        together too try two undo up update use very want way well without work write wrong yeah yep yes
        yet""".split()  # noqa: SIM905
    )
)
# The same in German, Dutch, Spanish, Portuguese, Italian, French, Polish and Russian.
_EVERYDAY_ABROAD = frozenset(
    words_of(
        """aber alle als auch auf aus bei beim bitte danke dann das dass dem den der des die diese du ein
        eine einen es für gut haben hat ich im immer ist ja jetzt kann kannst kein mach mal mir mit nach
        nein nicht noch nur oder schon sich sie sind soll und uns vom von warum weiter wenn wie wieder
        wir wird zu zum zur
        dat deze doe een en graag het ik je kun maar met naar niet nog ook te van voor waarom wat zijn
        adelante agora ahora al añade como con cuando de del el em ella esta este esto favor faz gracias
        hay haz isso la las lo los mais más muy não nos obrigado otra para pero pode por porque puedes
        que se si sim sin su sus também todo um uma una uno vale você ya
        anche che della di fai gli grazie il non perché più puoi questo sono va
        ajoute au aux avec ça ce cette comme dans des elle est et fais faut le les merci mon ne nous ou
        oui pas peux plait pour pourquoi qui sur tu un une vas vous
        ale czy dla dlaczego jak jest na nie oraz proszę się tak zrób
        а бы в вот все да давай для до добавь его если есть еще же за и из или к как ли мне можешь мы на
        надо не нет но нужно о он опять от по пожалуйста почему при с сделай спасибо так то только ты у
        уже что это я"""  # noqa: RUF001
    )
)
_ASKING = frozenset("what why how when where which who whom whose did was were has had".split())  # noqa: SIM905
_OF_THE_MOMENT = frozenset(("this", "these", "here", "if"))
# It starts with a set of signs, since the engine then skips ahead to those.
_SENTENCE_END = re.compile(r"([.!?。\uff01\uff1f])(?:(?<![.!?])|(?<!\b[ei]\.[ge]\.)(?<!\b\d\.)\s+)")
_QUESTION = re.compile("[?\uff1f\u061f][\\s*_)\"']*$")
is_request = _cue("(?:can|could|would|will|shall|should) (?:you|we|i)(?! remind| tell)")
is_about_the_past = _cue(
    r"(?:what|why|how|when|where|which|who)\b[^.?!]{0,30}\b(?:did (?:we|i)|(?:have|had) we)",
    "^what (?:happened|was done)|was (?:decided|agreed)|we (?:decide|agree|settle|discuss)(?:d|ed)?",
    "remind me|do you remember|last time",
)
is_objection = _cue(
    "^(?:no|nope|nah|not|don'?t|do not|never|stop|wait|hold on|actually|wrong|but)",
    "^(?:nein|nee|non(?!-)|não|nie|нет|いいえ|不|不对|不要|아니요)",
    "instead|rather than|absolutely not|that's (?:not|wrong)|we (?:actually|already|never|don't)|revert",
    "(?:must|should)(?: not|n't| never)|(?:do not|don'?t) (?:want|need|use|like|think)",
)
is_consent = _cue(
    "^(?:yes|yeah|yep|right|exactly|correct|perfect|agreed|great|sure|lgtm|go ahead|do it)",
    "^(?:ja|sí|sim|oui|tak|да|はい|好的)",
    "^(?:(?:sounds|looks) good|that's (?:it|right|the))",
)
# It asks for leave, or for a choice.
is_offer = _cue(
    "(?:shall|should) (?:i|we)|want me to|(?:would|do) you (?:like|prefer|want)|how about|option [1-9a-c]",
    "i(?:'d| would)? (?:suggest|propose|recommend)|recommendation|proposal|maybe|we could",
)
_is_intent = _cue("i(?:'d| would| will| can| could)|i'll|we (?:should|can)|my plan|let's")
_is_narration = _cue(
    r"let me|let's|i'll|i will|i'm going to|now i|i (?:now )?(?:see|understand)|apolog\w+",
    "here's (?:a |the )?(?:summary|what)|you're (?:absolutely )?right|good (?:catch|point|call|question)",
    r"^(?:fixed|understood|got it|perfect|excellent|great|ok|okay|summary)(?=\W*$)",
    r"^.{0,30}(?:complete|done|verified)(?=\W*$)",
)
_is_passing = _cue(
    r"(?:tests?|checks?|lint\w*|build|ci|everything)\b[^.]{0,40}\b(?:pass\w*|green|clean|succe\w+|failing)",
    "(?:un)?committed|pushed|rebased|(?:un)?staged|working tree|ready (?:to|for)|(?:this|your) branch",
    r"pr ?#?\d+|(?:ahead of|behind) (?:origin|main|master)",
)


@functools.lru_cache(4096)
def is_everyday(word: str) -> bool:
    """`word` is in lower case."""
    if (len(word) == 1 and word.isascii()) or word in STOP_WORDS or folded(word) in _EVERYDAY_ABROAD:
        return True
    return english_stems([word])[0] in _EVERYDAY


def sentences_of(line: str) -> list[str]:
    *pieces, last = _SENTENCE_END.split(line)
    return [*map(operator.add, pieces[::2], pieces[1::2]), *filter(None, [last])]


def is_question(text: str) -> bool:
    return bool(_QUESTION.search(text[-20:]))


def is_inquiry(prompt: str) -> bool:
    """Whether it asks for a fact. In English, that is told from a question about the work at hand."""
    words = words_of(prompt)
    is_english = any(len(word) > 2 and word in STOP_WORDS for word in words)
    is_remark = _ASKING.isdisjoint(words[:3]) or not _OF_THE_MOMENT.isdisjoint(words)
    return is_question(prompt) and not (is_remark if is_english else sentences_of(prompt.strip())[1:])


def is_proposal(text: str) -> bool:
    return is_question(text) or is_offer(text) or _is_intent(text)


def is_statement(text: str) -> bool:
    """False for a question, a request and a proposal."""
    sentences = sentences_of(text)
    is_only_proposed = len(sentences) < 3 and is_proposal(sentences[0])
    return not (is_request(text) or is_offer(text) or is_only_proposed or all(map(is_question, sentences)))


def is_lasting(sentence: str) -> bool:
    """False for an agent's question, its narration, and the state that a branch was in."""
    words = sentence.lstrip("*")
    return not (is_question(sentence) or _is_narration(words) or _is_passing(words))

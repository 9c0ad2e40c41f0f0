"""What to say of a conversation that is on a prompt's matter.

The lines that are most like a prompt are the old question and the first plan. What holds is in the user's
rulings, which are corrections and answers; in the approved plan; and in the agent's closing words.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fsmount.notes.terms import gist_of, words_of
from fsmount.programs.entries import USER
from fsmount.recall import wording
from fsmount.recall.exchanges import Exchange, Message
from fsmount.recall.matching import Subject
from fsmount.recall.paragraphs import LONGEST, Quote, paragraphs_of

Group = Sequence[Quote]
"""Quotes that are given together or not at all, as a proposal and the reply to it are."""

_MOST_OF_IT, _MUCH_OF_IT, _SOME_OF_IT = 0.6, 0.4, 0.25
"""Of what the best exchange or paragraph holds of the prompt."""
_LONGEST_RULING, _SHORTEST_RESULT = 520, 40
_FEWEST_WORDS = 3
_ECHO = 0.8


class Settled(NamedTuple):
    groups: Sequence[Group] = ()
    """The most telling first. None if it is unclear what was settled."""
    changed: Sequence[str] = ()
    """The files that the matter changed."""
    raised: float = 0
    """The largest share of the prompt that one of the user's turns holds."""


class Talk:
    """The exchanges of one conversation, read for one prompt."""

    def __init__(self, exchanges: Sequence[Exchange], subject: Subject) -> None:
        self._exchanges, self._subject = [*exchanges, Exchange()], subject
        self._asked = gist_of(subject.prompt)
        self._rulings = [""] + [_ruling_in(*pair) for pair in pairwise(self._exchanges)]

    def settled(self) -> Settled:
        exchanges, subject = self._exchanges, self._subject
        texts = [text for one in exchanges for text in (one.text, one.opening.text if one.opening else "")]
        weights = list(map(subject.focus, held := subject.held_by(texts)))
        whole, openings, best = weights[::2], weights[1::2], max(weights)
        if not best:
            return Settled()
        matter = [at for at, weight in enumerate(whole) if weight >= _MOST_OF_IT * best]
        discussed = self._discussion_of(matter)
        results: dict[str, Group] = {}
        for at in sorted({*matter, *discussed}, reverse=True):
            label, needed = self._result_of(at, discussed)
            if label and label not in results and (quote := self._excerpt(at, label, needed * best)):
                if any(set(exchanges[at].changed) & set(later.changed) for later in exchanges[at + 1 :]):
                    quote = quote._replace(label=f"{label}, before more changes to these files")
                results[label] = self._with_objections(quote, at)
        rulings = [
            self._ruling(at)
            for at in reversed(discussed)
            if self._rulings[at] not in ("Consent", "Reply")
            and (openings[at] >= _SOME_OF_IT * best or self._is_plain_ruling(at, matter))
        ]
        changed = dict.fromkeys(path for at in reversed(matter) for path in exchanges[at].changed)
        return Settled(
            list(filter(None, [*results.values(), *rulings])),
            list(changed),
            max(map(subject.share, held[1::2])),
        )

    def answers(self) -> Iterator[tuple[float, Group]]:
        """Each statement, with how much of the question it holds, and with the user's corrections of it."""
        found: list[tuple[Quote, str, int]] = []
        before = ""
        for at, exchange in enumerate(self._exchanges):
            for message in filter(None, (exchange.opening, exchange.closing)):
                if message.turn.speaker == USER or not self._is_open(at):
                    found += [(quote, before, at) for quote in paragraphs_of(message)]
                before = message.text[:_LONGEST_RULING]
        held = self._subject.held_by([text for quote, before, _ in found for text in (quote.text, before)])
        for (quote, _, at), own, asked in zip(found, held[::2], held[1::2], strict=True):
            if own and wording.is_statement(quote.text) and (group := self._with_objections(quote, at)):
                yield (self._subject.share(own) + self._subject.share(own | asked)) / 2, group

    def _discussion_of(self, matter: Sequence[int]) -> list[int]:
        """Until the user asks for something new or work is done, the matter goes on, in whatever words."""
        discussed: list[int] = []
        for at, before in enumerate(self._exchanges[:-1], 1):
            if self._rulings[at] and (at - 1 in matter or (at - 1 in discussed and not before.changed)):
                discussed.append(at)
        return discussed

    def _is_plain_ruling(self, at: int, matter: Sequence[int]) -> bool:
        """One that the program has recorded as such, or a correction of what was only proposed."""
        said, before = self._exchanges[at].opening, self._exchanges[at - 1]
        is_correction = self._rulings[at] == "Correction" and at - 1 in matter and not before.changed
        return is_correction or bool(said and said.turn.kind)

    def _is_approved(self, at: int) -> bool:
        return self._rulings[at + 1] in ("Approval", "Consent")

    def _is_objected_to(self, at: int) -> bool:
        return self._rulings[at + 1] in ("Refusal", "Correction")

    def _is_open(self, at: int) -> bool:
        """Whether the agent's closing words put something up for a decision, and got no yes."""
        closing = self._exchanges[at].closing
        if not closing or self._exchanges[at].changed or self._is_approved(at):
            return False
        return bool(closing.turn.kind) or wording.is_offer(closing.text)

    def _result_of(self, at: int, discussed: Sequence[int]) -> tuple[str, float]:
        """A label if the closing words are an approved plan, report work, or restate what the user ruled.

        With it, how much of the matter they have to hold. A ruling has words of its own, so any will do.
        """
        closing, rulings = self._exchanges[at].closing, self._rulings
        if not closing or closing.turn.kind:
            is_plan = closing and closing.turn.kind == "plan" and self._is_approved(at)
            return "Approved plan" if is_plan else "", 0
        if self._exchanges[at].changed:
            return "Outcome", _MUCH_OF_IT
        is_ruled = any(rulings[one] not in ("", "Reply") for one in (at, *discussed) if one <= at)
        is_unsettled = _question_in(closing) or self._is_open(at) or self._is_objected_to(at)
        return "Outcome" if rulings[at] and is_ruled and not is_unsettled else "", 0

    def _excerpt(self, at: int, label: str, needed: float) -> Quote | None:
        """The closing paragraphs that say most of the matter. None unless they hold more than `needed`."""
        subject, closing = self._subject, self._exchanges[at].closing
        paragraphs = [one for one in paragraphs_of(closing) if not self._is_echo(one.text)] if closing else []
        held = subject.held_by([one.text for one in paragraphs])
        weights, chosen, terms, size = list(map(subject.focus, held)), list[Quote](), set[int](), 0
        for number in sorted(range(len(held)), key=lambda number: -weights[number]):
            length = len(paragraphs[number].text)
            is_wanted = weights[number] > _SOME_OF_IT * max(weights) or (not number and length < LONGEST / 3)
            if is_wanted and (not chosen or size + length <= LONGEST):
                chosen.append(paragraphs[number])
                terms, size = terms | held[number], size + length
        if size < _SHORTEST_RESULT or subject.focus(terms) <= needed:
            return None
        lines = dict.fromkeys(line for one in sorted(chosen) for line in one.text.split("\n"))
        return Quote(min(chosen).turn, "\n".join(lines), label)

    def _with_objections(self, quote: Quote, at: int) -> Group:
        """Empty if one of those that followed it cannot be given."""
        group = [quote]
        while self._is_objected_to(at):
            if not (ruling := self._ruling(at := at + 1, is_needed=True)):
                return []
            group += ruling
        return group

    def _ruling(self, at: int, *, is_needed: bool = False) -> Group:
        """The user's opening words, with the question that they answer. Empty if they say too little."""
        said, before, label = self._exchanges[at].opening, self._exchanges[at - 1].closing, self._rulings[at]
        if not (said and 0 < len(text := said.text.strip()) <= _LONGEST_RULING):
            return []
        ruling, question = Quote(said.turn, text, label), _question_in(before) if before else ""
        is_sure = is_needed or bool(said.turn.kind)
        if before and question and (label == "Answer" or not _is_telling(text)):
            is_clear = len(question) <= _LONGEST_RULING and (is_sure or _is_telling(question))
            return [Quote(before.turn, question, "Question"), ruling] if is_clear else []
        is_clear = _is_telling(text) and "?" not in text and not self._is_echo(text)
        return [ruling] if is_sure or is_clear else []

    def _is_echo(self, text: str) -> bool:
        """Another figure makes it news."""
        gist, asked = gist_of(text), self._asked
        return len(gist & asked) >= _ECHO * len(gist) and not any(map(str.isdigit, "".join(gist - asked)))


def _ruling_in(before: Exchange, exchange: Exchange) -> str:
    """What the user's opening words are to the exchange `before`. Empty for a new request."""
    if not (said := exchange.opening) or not (before.opening or before.closing):
        return ""
    if said.turn.kind:
        return said.turn.kind.title()
    sentences = wording.sentences_of(said.text[:_LONGEST_RULING].partition("\n")[0])
    stated = " ".join(sentence for sentence in sentences if not wording.is_question(sentence))
    if wording.is_objection(stated):
        return "Correction"
    if not stated or len(said.text) > 2 * _LONGEST_RULING or wording.is_request(stated):
        return ""
    if wording.is_consent(stated):
        return "Approval" if _is_telling(stated) else "Consent"
    return "Answer" if before.closing and _question_in(before.closing) else "Reply"


def _question_in(message: Message) -> str:
    """The one that it ends with."""
    if message.turn.kind == "question":
        return message.text
    return next(filter(wording.is_question, reversed(wording.sentences_of(message.lines[-1])[-2:])), "")


def _is_telling(text: str) -> bool:
    words = {word for word in words_of(text) if not wording.is_everyday(word) and not word.isdigit()}
    return len(words) >= _FEWEST_WORDS

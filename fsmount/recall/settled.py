"""What to say of a conversation that is on a prompt's matter.

The lines that are most like a prompt are the old question and the first plan. What holds is in the user's
rulings, which are corrections and answers; in the approved plan; and in the agent's closing words.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from fsmount.notes.terms import gist_of, words_of
from fsmount.programs.entries import USER
from fsmount.recall import wording
from fsmount.recall.exchanges import Exchange, Message
from fsmount.recall.matching import Subject
from fsmount.recall.paragraphs import LONGEST, Quote, paragraphs_of

Group = Sequence[Quote]
"""Quotes that are given together or not at all, as a proposal and the reply to it are."""

_MOST_OF_IT, _MUCH_OF_IT, _SOME_OF_IT, _A_LITTLE_OF_IT = 0.6, 0.4, 0.25, 0.15
"""Of what the best exchange or paragraph holds of the prompt."""
_LONGEST_RULING, _SHORTEST_RESULT, _LONGEST_AMENDMENT = 520, 40, 350
_FEWEST_WORDS = 3
_ECHO = 0.8
_CHOICE = re.compile(r"(?i)^\W*\w\W*$|\boptions? \w\b")
"""From a list that is not quoted."""


class Talk:
    """The exchanges of one conversation, read for one prompt."""

    def __init__(self, exchanges: Sequence[Exchange], subject: Subject) -> None:
        self._exchanges, self.subject = [*exchanges, Exchange()], subject
        self._rulings = [""] + [_ruling_in(*pair) for pair in pairwise(self._exchanges)]
        held = subject.held_by([text for one in self._exchanges for text in (one.asked, one.result)])
        self._asked, self._held = held[::2], list(map(set.union, held[::2], held[1::2]))
        self._weights = list(map(subject.focus, self._held))
        self._best = best = max(self._weights)
        self._matter = [at for at, weight in enumerate(self._weights) if weight > _MOST_OF_IT * best]
        self._discussed = self._discussion_of(self._matter)

    @property
    def line(self) -> int:
        """Where the matter is."""
        return self._exchanges[self._weights.index(self._best)].line

    @property
    def changed(self) -> list[str]:
        """The files that the matter changed."""
        latest_first = sorted({*self._matter, *self._discussed}, reverse=True)
        return [path for at in latest_first for path in self._exchanges[at].changed]

    @property
    def raised(self) -> float:
        """The largest share of the prompt that one of the user's turns holds."""
        return max(map(self.subject.share, self._asked))

    @property
    def concluded(self) -> float:
        """The largest mass of the prompt in an exchange that led to work, to a result or to a ruling."""
        held = (
            self._held[at] | self._held[at - 1] if at in self._discussed else self._held[at]
            for at, exchange in enumerate(self._exchanges[:-1])
            if exchange.changed or self._rulings[at + 1] not in ("", "Reply") or self._result_of(at)
        )
        return max(map(self.subject.mass, held), default=0)

    @cached_property
    def in_files(self) -> float:
        """The mass of the prompt in the names of all files that were changed."""
        names = {os.path.basename(path) for one in self._exchanges for path in one.changed}
        return self.subject.mass_in(" / ".join(sorted(names)))

    def settled(self) -> list[Group]:
        """The most telling first. None if it is unclear what was settled."""
        rulings = [
            self._ruling(at)
            for at in reversed(self._discussed)
            if self._rulings[at] not in ("Consent", "Reply")
            and (self.subject.focus(self._asked[at]) >= _SOME_OF_IT * self._best or self._is_plain_ruling(at))
        ]
        return list(filter(None, [self._last("Outcome"), self._last("Approved plan"), *rulings]))

    def answers(self) -> Iterator[tuple[float, Group]]:
        """Each statement, with how much of the question it holds, and with the user's corrections of it."""
        found: list[tuple[Quote, str, int]] = []
        before = ""
        for at, exchange in enumerate(self._exchanges):
            for message in filter(None, (exchange.opening, exchange.closing)):
                if message.turn.speaker == USER or not self._is_open(at):
                    found += [(quote, before, at) for quote in paragraphs_of(message)]
                before = message.text[:_LONGEST_RULING]
        held = self.subject.held_by([text for quote, before, _ in found for text in (quote.text, before)])
        for (quote, _, at), own, asked in zip(found, held[::2], held[1::2], strict=True):
            if own and wording.is_statement(quote.text) and (group := self._with_objections(quote, at)):
                yield (self.subject.share(own) + self.subject.share(own | asked)) / 2, group

    def _discussion_of(self, matter: Sequence[int]) -> list[int]:
        """Until the user asks for something new or work is done, the matter goes on, in whatever words."""
        discussed: list[int] = []
        for at, before in enumerate(self._exchanges[:-1], 1):
            if self._rulings[at] and (at - 1 in matter or (at - 1 in discussed and not before.changed)):
                discussed.append(at)
        return discussed

    def _is_plain_ruling(self, at: int) -> bool:
        """One that the program has recorded as such, or a correction of or an answer to a mere proposal."""
        said, before = self._exchanges[at].opening, self._exchanges[at - 1]
        is_on_it = at - 1 in self._matter and not before.changed
        return (is_on_it and self._rulings[at] in ("Correction", "Answer")) or bool(said and said.turn.kind)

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

    def _result_of(self, at: int) -> str:
        """A label if the closing words are an approved plan, report work, or restate what the user ruled."""
        closing, rulings = self._exchanges[at].closing, self._rulings
        if not closing or closing.turn.kind:
            is_plan = closing and closing.turn.kind == "plan"
            return "Approved plan" if is_plan and self._is_approved(at) else ""
        if self._exchanges[at].changed:
            return "Outcome"
        if not (rulings[at] and any(rulings[one] != "Reply" for one in (at, *self._discussed) if one <= at)):
            return ""
        return "" if _question_in(closing) or self._is_open(at) or self._is_objected_to(at) else "Outcome"

    def _last(self, label: str) -> Group:
        """The last such result that says nearly as much as any. A ruling has words of its own, so any do."""
        found: list[tuple[float, Quote, int]] = []
        for at in reversed(range(len(self._exchanges))):
            is_near = self._weights[at] >= _MUCH_OF_IT * self._best or at in self._discussed
            if is_near and self._result_of(at) == label and (excerpt := self._excerpt(at, label)):
                is_work = bool(self._exchanges[at].changed)
                if excerpt[0] > _A_LITTLE_OF_IT * self._best * is_work:
                    found.append((*excerpt, at))
                    if not is_work:
                        break
        most = max((weight for weight, _, _ in found), default=0)
        return next((self._amended(one, at) for weight, one, at in found if weight >= _MOST_OF_IT * most), [])

    def _amended(self, quote: Quote, at: int) -> Group:
        """Later work on its files may have undone it, so the last such report on the matter goes along."""
        group, files = self._with_objections(quote, at), set(self._exchanges[at].changed)
        for later in range(len(self._exchanges) - 1, at, -1) if group else ():
            if files.intersection(self._exchanges[later].changed) and self._result_of(later):
                weight, report = self._excerpt(later, "Later outcome", _LONGEST_AMENDMENT) or (0, quote)
                if weight > _A_LITTLE_OF_IT * self._best:
                    return [*group, *self._with_objections(report, later)]
        return group

    def _excerpt(self, at: int, label: str, room: int = LONGEST) -> tuple[float, Quote] | None:
        """The closing paragraphs that say most of the matter, with their `Subject.focus`."""
        subject, closing = self.subject, self._exchanges[at].closing
        assert closing
        paragraphs = [one for one in paragraphs_of(closing, room) if not self._is_echo(one.text)]
        held = subject.held_by([one.text for one in paragraphs])
        weights, chosen, terms, size = list(map(subject.focus, held)), list[Quote](), set[int](), 0
        for number in sorted(range(len(held)), key=lambda number: -weights[number]):
            length = len(paragraphs[number].text)
            is_wanted = weights[number] > _SOME_OF_IT * max(weights) or (not number and length < room / 3)
            if is_wanted and (not chosen or size + length <= room):
                chosen.append(paragraphs[number])
                terms, size = terms | held[number], size + length
        if size < _SHORTEST_RESULT:
            return None
        lines = dict.fromkeys(line for one in sorted(chosen) for line in one.text.split("\n"))
        return subject.focus(terms), Quote(min(chosen).turn, "\n".join(lines), label)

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
            is_clear = _is_telling(question) and not _CHOICE.search(text)
            if len(question) <= _LONGEST_RULING and (is_sure or is_clear):
                return [Quote(before.turn, question, "Question"), ruling]
            is_sure = False
        is_clear = _is_telling(text) and "?" not in text and not self._is_echo(text)
        return [ruling] if is_sure or is_clear else []

    def _is_echo(self, text: str) -> bool:
        """Another figure makes it news."""
        gist, asked = gist_of(text), self.subject.gist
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

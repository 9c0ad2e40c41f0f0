"""What a prompt is told of earlier conversations: which they are, and what they settled. It all blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fsmount.conversations.pages import Head, parse_head, short_id
from fsmount.notes.terms import plain_terms_in
from fsmount.recall import wording
from fsmount.recall.exchanges import exchanges_in
from fsmount.recall.index import HEAD_BYTES, Index
from fsmount.recall.matching import Match, Matches, Subject, matches_in
from fsmount.recall.settled import Group, Talk
from policy.text import decode
from policy.units import KIB

_BEFORE, _AFTER = 24 * KIB, 8 * KIB
_MOST_PAGES = 3

# How far the best page has to stand out to be read. A later prompt mostly speaks of its own conversation.
_LEAD, _LONG_LEAD = 0.3, 1.2
# Its lead and what it has concluded of the prompt, together.
_SCORE, _SCORE_LATER = 2.2, 4.5
# The share of the prompt that the user has said there: to tie the two, to name it, and to be enough.
_RAISED, _RAISED_UNQUOTED, _SAME_REQUEST = 0.15, 0.45, 0.7
# The mass of the prompt that a title and its quotes have to hold.
_QUOTED, _QUOTED_LATER = 0.65, 1.5
# Of the best page's lead, for another to be read. Of its score, to be named if older, and if later.
_READ, _NEARLY, _NAMED = 0.35, 0.8, 0.6
_MOST_OF_IT = 0.5
_WORD_START = 6

_LONGEST_QUESTION, _MOST_ANSWERS = 12, 4
# The share that an answer holds: of a question for a fact, of another question, and of what the best holds.
_ANSWERS, _ANSWERS_IN_FULL, _BESIDE_THE_BEST = 0.4, 0.95, 0.5
# How rare those words are together, where one that a single page has counts 1.
_RARE, _RARE_IF_PAST, _RARE_LATER = 0.8, 0.5, 1.5


class Brief(NamedTuple):
    path: str
    head: Head
    line: int
    """Where the matter is."""
    time: float
    shared: Sequence[str]
    """The prompt's words that it has."""
    groups: Sequence[Group] = ()
    """The most telling first."""
    changed: Sequence[str] = ()

    @property
    def said(self) -> str:
        """Its title, and all that it quotes."""
        return "\n".join([self.head.title, *(quote.text for group in self.groups for quote in group)])


class _Rival(NamedTuple):
    score: float
    lead: float
    match: Match
    talk: Talk

    @property
    def is_sure(self) -> bool:
        """Whether it is worth naming without a quote."""
        return max(self.lead, self.talk.in_files) >= _LONG_LEAD or self.talk.raised >= _RAISED_UNQUOTED

    def is_on_it(self, is_later: bool) -> bool:
        """A score can be made of words that are shared by chance. So something has to tie the two."""
        talk = self.talk
        if not is_later and talk.raised >= _SAME_REQUEST:
            return True
        is_tied = talk.raised >= _RAISED or talk.in_files > 0 or talk.subject.has_name(self.match.held)
        return self.score >= (_SCORE_LATER if is_later else _SCORE) and (is_tied or self.is_sure)


class Briefer:
    def __init__(self, index: Index, screen: Callable[[bytes], bytes], conversation: str) -> None:
        """`screen` masks secrets. The page of the `conversation` itself is passed over."""
        self._index, self._screen, self._conversation = index, screen, conversation

    def briefs(self, prompt: str, *, is_later: bool) -> list[Brief]:
        """The most important first. A prompt `is_later` if its conversation has a subject already."""
        matches, own = self._matches(prompt)
        if not matches.ranked:
            return []
        if is_past := wording.is_about_the_past(prompt):
            is_later, own = False, 0
        if answers := self._answers(matches, is_later, is_past):
            return answers
        briefs = self._on_the_matter(matches, is_later, own)
        return self._with_sequels(briefs, matches) if briefs and briefs[0].groups else briefs

    def _matches(self, text: str, after: Brief | None = None) -> tuple[Matches, float]:
        """With the score of the conversation's own page."""
        matches, ending = matches_in(self._index, text), f"-{short_id(self._conversation)}.md"
        own = [
            match
            for match in matches.ranked
            if match.path.endswith(ending) and self._head(match.path).conversation == self._conversation
        ]
        others = [one for one in matches.ranked if one not in own and not (after and one.path == after.path)]
        return matches._replace(ranked=others), own[0].score if own else 0

    def _on_the_matter(self, matches: Matches, is_later: bool, own: float) -> list[Brief]:
        """One conversation is quoted: the last whose quotes say nearly as much as any. Others are named."""
        subject, rivals = matches.subject, self._rivals(matches, _LONG_LEAD if is_later else _LEAD, own)
        if not (rivals and (best := rivals[0]).is_on_it(is_later)):
            return []
        rivals = [rival for rival in rivals if rival.score >= _NAMED * best.score]
        briefs = [self._brief(rival.match, rival.talk, rival.talk.settled()) for rival in rivals]
        masses = [subject.mass_in(brief.said) if brief.groups else 0 for brief in briefs]
        needed = max(_QUOTED_LATER if is_later else _QUOTED, _NEARLY * max(masses))
        quotable = [brief for brief, mass in zip(briefs, masses, strict=True) if mass >= needed]
        if not quotable and (is_later or not best.is_sure):
            return []
        first = max(quotable, key=lambda brief: brief.time, default=briefs[0]._replace(groups=()))
        named = (
            brief._replace(groups=())
            for brief, rival in zip(briefs, rivals, strict=True)
            if brief.path != first.path and (brief.time > first.time or rival.score >= _NEARLY * best.score)
        )
        return [first, *named]

    def _rivals(self, matches: Matches, least_lead: float, own: float) -> list[_Rival]:
        """The best first. The index finds words near each other, but not whether they led anywhere."""
        leads, rivals = matches.leads(own)[:_MOST_PAGES], []
        _, longest = leads[0]
        for match, lead in leads if longest >= least_lead else ():
            if lead >= max(_READ * longest, _LEAD) and matches.subject.is_telling(match.held):
                talk = self._read(match, matches.subject)
                rivals.append(_Rival(lead + talk.concluded + talk.in_files + talk.raised, lead, match, talk))
        return sorted(rivals, key=lambda rival: -rival.score)

    def _with_sequels(self, briefs: list[Brief], of_prompt: Matches) -> list[Brief]:
        """A later conversation may have overruled the first, in the ruling's words and not the prompt's."""
        first, *others = briefs
        ruling = first.groups[0][0].text
        # A second search is worth its time only if a later page seems to take the ruling up.
        starts = {
            word[:_WORD_START].encode() for word in plain_terms_in(ruling) if not wording.is_everyday(word)
        }
        parts = (
            self._index.read(m.path, *m.parts[0][:2]).lower() for m in of_prompt.ranked if m.time > first.time
        )
        if not any(sum(map(part.__contains__, starts)) >= _MOST_OF_IT * len(starts) for part in parts):
            return briefs
        matches, later = self._matches(ruling, first)[0], dict[str, Brief]()
        for match, lead in matches.leads()[: _MOST_PAGES - 1]:
            if (
                match.time > first.time
                and lead >= _LONG_LEAD
                and matches.subject.share(match.held) >= _MOST_OF_IT
            ):
                talk = self._read(match, matches.subject)
                sequel = self._brief(match, talk, talk.settled())
                if sequel.groups and matches.subject.mass_in(sequel.said) >= _QUOTED_LATER:
                    later[match.path] = sequel
        sequels = sorted(later.values(), key=lambda brief: -brief.time)
        first = first._replace(groups=first.groups[:1]) if sequels else first
        return [*sequels, first, *(brief for brief in others if brief.path not in later)][:_MOST_PAGES]

    def _answers(self, matches: Matches, is_later: bool, is_past: bool) -> list[Brief]:
        """For a short prompt whose words stand together in one statement."""
        subject, is_inquiry = matches.subject, is_past or wording.is_inquiry(matches.subject.prompt)
        is_vague = len(subject.words) < 2 or wording.is_request(subject.prompt)
        if len(subject.words) > _LONGEST_QUESTION or (is_vague and not is_past):
            return []
        if not (is_inquiry or (wording.is_question(subject.prompt) and not is_later)):
            return []
        rare = (_RARE_IF_PAST if is_past else _RARE_LATER if is_later else _RARE) / sum(subject.weights)
        needed = max(rare, _ANSWERS if is_inquiry and not is_later else _ANSWERS_IN_FULL)
        pages = [match for match in matches.ranked[:_MOST_PAGES] if subject.share(match.held) >= needed]
        talks = [self._read(match, subject) for match in pages]
        found = [
            (round(share, 2), group[0].turn.time, group[0].turn.line, at, group)
            for at, talk in enumerate(talks)
            for share, group in talk.answers()
        ]
        best, groups = max((share for share, *_ in found), default=0), dict[int, list[Group]]()
        for share, _, _, at, group in sorted(found, reverse=True)[:_MOST_ANSWERS] if best >= needed else ():
            if share >= _BESIDE_THE_BEST * best:
                groups.setdefault(at, []).append(group)
        return [self._brief(pages[at], talks[at], own)._replace(changed=()) for at, own in groups.items()]

    def _read(self, match: Match, subject: Subject) -> Talk:
        """Up to where the page last speaks of the matter, and a little beyond."""
        last = max(match.parts)
        first = min(part for part in match.parts if part.offset >= last.offset - _BEFORE)
        before, size = min(first.offset, _AFTER), last.offset + last.size + _AFTER - first.offset
        data = self._index.read(match.path, first.offset - before, before + size)
        # What is before it is screened too, or the half of a key would pass for harmless text.
        text = decode(self._screen(data)).split("\n", data.count(b"\n", 0, before))[-1]
        exchanges = exchanges_in(text, first.line, first.heading)
        if len(data) == before + size:
            exchanges[-1].closing = None  # The turn may go on.
        return Talk(exchanges, subject)

    def _brief(self, match: Match, talk: Talk, groups: Sequence[Group]) -> Brief:
        head, shared = self._head(match.path), talk.subject.spelled(match.held)
        return Brief(match.path, head, talk.line, match.time, shared, groups, talk.changed)

    def _head(self, path: str) -> Head:
        return parse_head(decode(self._index.read(path, 0, HEAD_BYTES)))

"""The time that a search is about, from its options or from plain words in its query."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from fsmount.history.reports import start_of
from policy.errors import UsageError
from policy.units import DAY

_NUMBERS = "a one two three four five six seven eight nine ten".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
# In ASCII, or a dotless i would count as another case of `i`.
_COUNT, _UNIT = rf"\d{{1,3}}|(?a:{'|'.join(_NUMBERS)})", "day|week|month"
_TIME = re.compile(
    rf"""(?ix)(?<![\w./-])(?P<since>since\s)?(?:
        (?P<today>today|this\s(?:morning|afternoon)) | (?P<yesterday>yesterday|last\snight)
      | (?:the\s(?:last|past)|past|last(?=\s\w+\s(?:{_UNIT})s))\s
        (?:(?P<latest>{_COUNT})\s)?(?P<span>{_UNIT})s?
      | (?P<which>this|last)\s(?P<whole>week|month)
      | (?P<ago>{_COUNT})\s(?P<unit>{_UNIT})s?\sago
      | (?:last\s|(?<=since\s)|(?P<on>on\s))
        (?:(?P<weekday>(?a:{"|".join(_WEEKDAYS)}))|(?P<date>2\d{{3}}-\d\d-\d\d))
    )(?:['\u2019]s)?(?![\w/(-]|\.\w)"""
)
_PAST_TENSE = re.compile(r"(?i)\b(?:did|done|happened|changed|decided|worked)\b")


class Period(NamedTuple):
    start: float = -math.inf
    end: float = math.inf
    """The first moment that is not in it."""

    def holds(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def holds_day(self, day: str, zone: tzinfo | None) -> bool:
        """Whether any of it is in the period. A day that no calendar has is in none."""
        try:
            start = _midnight(date.fromisoformat(day), zone)
        except (ValueError, OverflowError):
            return False
        return self.start < start + DAY and start < self.end


ALWAYS = Period()


def period_between(since: str | None, until: str | None, zone: tzinfo | None) -> Period:
    """Each is a duration, a date, a time or plain words. A day that ends the period is in it."""
    start = _meant_by("--since", since, zone).start if since else ALWAYS.start
    end = _meant_by("--until", until, zone).end if until else ALWAYS.end
    if start >= end:
        raise UsageError(f"--since {since} is not before --until {until}. Swap them, or leave one out.")
    return Period(start, end)


def _meant_by(option: str, given: str, zone: tzinfo | None) -> Period:
    rest, period = period_in(f"last {given}" if given.lower() in _WEEKDAYS else given, zone)
    if period != ALWAYS and not rest.strip():
        return period
    try:
        start = start_of(given, zone)
    except UsageError:
        raise UsageError(
            f"{option} cannot be `{given}`. Write such as 36h, 2w, 2026-11-02 or yesterday."
        ) from None
    is_day = re.fullmatch(r"[0-8]\d{3}-\d\d-\d\d", given)
    return Period(start, _midnight(date.fromisoformat(given) + timedelta(1), zone) if is_day else start)


def period_in(query: str, zone: tzinfo | None, now: datetime | None = None) -> tuple[str, Period]:
    """The query without its words for a time, and that time. Weeks start on Monday."""
    # Without a past tense, `on Friday` is a habit.
    is_past = _PAST_TENSE.search(query)
    if not (found := next((one for one in _TIME.finditer(query) if is_past or not one["on"]), None)):
        return query, ALWAYS
    today = (now or datetime.now(zone)).date()
    if found["span"]:
        days = {"day": 1, "week": 7, "month": 31}[found["span"].lower()] * _number(found["latest"] or "1")
        first, end = today - timedelta(days), today + timedelta(1)
    elif found["whole"]:
        first, end = _calendar(found["whole"], today, int(found["which"].lower() == "last"))
    elif found["ago"]:
        first, end = _calendar(found["unit"], today, _number(found["ago"]))
    elif found["date"]:
        try:
            first, end = _calendar("day", date.fromisoformat(found["date"]), 0)
        except ValueError:
            return query, ALWAYS
    elif found["weekday"]:
        first, end = _calendar(
            "day", today, (today.weekday() - _WEEKDAYS.index(found["weekday"].lower())) % 7 or 7
        )
    else:
        first, end = _calendar("day", today, int(bool(found["yesterday"])))
    period = Period(_midnight(first, zone), ALWAYS.end if found["since"] else _midnight(end, zone))
    return f"{query[: found.start()]} {query[found.end() :]}", period


def _calendar(unit: str, today: date, back: int) -> tuple[date, date]:
    """The first day of the day, week or month that lies so far back, and of the one after it."""
    if unit.lower() == "month":
        months = today.year * 12 + today.month - 1 - back
        return date(months // 12, months % 12 + 1, 1), date((months + 1) // 12, (months + 1) % 12 + 1, 1)
    days = 7 if unit.lower() == "week" else 1
    first = today - timedelta(today.weekday() % days + days * back)
    return first, first + timedelta(days)


def _number(word: str) -> int:
    return int(word) if word.isdigit() else max(_NUMBERS.index(word.lower()), 1)


def _midnight(day: date, zone: tzinfo | None) -> float:
    return datetime.combine(day, time(), zone).timestamp()

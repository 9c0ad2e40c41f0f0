"""A run's record, in Squadron's format, and when it expires."""

import json
import math
from datetime import UTC, datetime
from typing import NamedTuple

from policy.callers import Run
from policy.units import DAY, show_time

LIFETIME_DAYS = 7
LARGEST_RECORD = 64 * 1024
_END_OF_CALENDAR = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Record(NamedTuple):
    started: float
    days: float = LIFETIME_DAYS
    """With zero or less, the run never expires."""

    @property
    def expires(self) -> float | None:
        end = self.started + self.days * DAY
        return end if self.days > 0 and end < _END_OF_CALENDAR else None

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


def is_in_recent_use(last_live: float, now: float) -> bool:
    """Such a run is spared and can be resumed, also past its expiry."""
    return now < last_live + DAY


def shown_expiry(record: Record | None) -> str | None:
    return show_time(record.expires) if record and record.expires is not None else None


def parse_record(data: bytes) -> Record | None:
    """None if `data` is no record. Its scratchpad is then never deleted."""
    try:
        fields = json.loads(data)
        started = datetime.fromisoformat(fields["created_at"])
        days = fields.get("cleanup_days") or 0
        if started.tzinfo is None or type(days) not in (int, float) or not math.isfinite(days):
            return None
        return Record(started.astimezone(UTC).timestamp(), days)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def format_record(run: Run, record: Record) -> bytes:
    started = datetime.fromtimestamp(record.started, UTC).isoformat().replace("+00:00", "Z")
    fields = {
        "mission": run.mission,
        "mission_id": run.id,
        "created_at": started,
        "cleanup_days": record.days,
    }
    return json.dumps(fields).encode() + b"\n"

"""What to believe when the time of day and the time that has passed disagree."""

from typing import NamedTuple

from policy.units import show_time

# Less than this is a correction, and more is a jump.
_JUMP_SECONDS = 3600


class Reading(NamedTuple):
    shown: float
    """The time of day."""
    counted: float
    """The time of day at the daemon's start, plus what has passed since."""

    @property
    def has_jumped(self) -> bool:
        return abs(self.shown - self.counted) > _JUMP_SECONDS

    @property
    def earliest(self) -> float:
        """The time by which to judge whether something has expired."""
        return min(self) if self.has_jumped else self.shown

    @property
    def latest(self) -> float:
        """The time with which to date what will expire. With `earliest`, it lets nothing expire early."""
        return max(self) if self.has_jumped else self.shown

    @property
    def problem(self) -> str | None:
        if not self.has_jumped:
            return None
        return (
            f"The clock has jumped: it says {show_time(self.shown)}, not {show_time(self.counted)}. Nothing"
            " expires early because of that. Set it right; or if it is right now, unmount and mount again."
        )

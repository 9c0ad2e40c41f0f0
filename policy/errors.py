"""The errors that people and agents are meant to read. Each names a cause and a remedy."""

TYPE_CHECKING = False  # The quickest commands import this module, and no `typing`.
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

NOT_IN_A_RUN = (
    "Only the owner may use this command, and not inside a run."
    " A run has: context, core, diff, forget, mcp, promote, propose, recall, remember, runs, why."
)


class SlotfsError(Exception):
    """A command cannot do what was asked."""

    exit_code = 1

    def __init__(self, message: str = "", listing: "Sequence[str]" = ()) -> None:
        """The `listing` follows the message, a line for each entry."""
        super().__init__(message)
        self.listing = listing


class UsageError(SlotfsError):
    """The request itself is wrong."""

    exit_code = 2


class ConfigError(UsageError):
    def __init__(self, where: str, cause: str, remedy: str) -> None:
        """`where` is a file, or `file:line`."""
        super().__init__(f"{where}: {cause}. {remedy}.")


class Refusal(OSError):
    """An operation that a rule forbids. The kernel carries only the errno; status shows the rest."""

    def __init__(self, code: int, path: str, reason: str, remedy: str) -> None:
        super().__init__(code, f"{reason}. {remedy}.")
        self.path = path


def raise_reported_error(reply: "Mapping[str, Any]") -> None:
    """For a reply of the daemon's."""
    if "error" in reply:
        kind = UsageError if reply["exit_code"] == UsageError.exit_code else SlotfsError
        raise kind(reply["error"], reply.get("listing", ()))

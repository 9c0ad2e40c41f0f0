"""The errors that people and agents are meant to read. Each names a cause and a remedy."""


class SlotfsError(Exception):
    """A command cannot do what was asked."""

    exit_code = 1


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

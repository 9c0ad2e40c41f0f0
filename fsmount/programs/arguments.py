"""Reading a program's command line, of which we know only a few words."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple


class CommandLine(NamedTuple):
    piped: Sequence[str]
    """The arguments that make it work on the prompt on standard input, and end."""
    resuming: Collection[str]
    """Any of these among the arguments means that it continues a conversation."""
    conversation_id: str = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    """A pattern."""
    takes_context: bool = True
    """Whether its launch passes the context on. If not, our hooks bring that."""
    management: Collection[str] = ()
    """Its subcommands that hold no conversation, and refuse what we add."""
    switches: Collection[str] = ()
    """Its options without a value that make sense before a subcommand. Any other is taken to have one."""

    def conversation_in(self, arguments: Sequence[str]) -> str | None:
        values = (word.rpartition("=")[2] for word in arguments)
        return next((value for value in values if re.fullmatch(self.conversation_id, value)), None)

    def resumes(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in self.resuming for word in arguments)

    def manages(self, arguments: Sequence[str]) -> bool:
        """Whether the arguments name one of the `management` subcommands."""
        for index, (before, word) in enumerate(itertools.pairwise(["", *arguments])):
            is_value = re.fullmatch(r"-\w|--[\w-]*", before) and before not in self.switches
            if not word.startswith("-") and not is_value:
                return word in self.management or " ".join(arguments[index : index + 2]) in self.management
        return False


def take_option(arguments: list[str], *names: str) -> str | None:
    """Remove an option that we set too, and return the last value that the user gave it."""
    return next(reversed(take_values(arguments, *names)), None)


def take_values(arguments: list[str], *names: str) -> list[str]:
    """Remove each use of an option, be it `-s V`, `-sV`, `-s=V` or `--long=V`, and return the values."""
    values, index = [], 0
    while index < len(arguments) and (word := arguments[index]) != "--":
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if name in names and word != name:
            values.append(arguments.pop(index)[len(name) :].removeprefix("="))
        elif name in names and index + 1 < len(arguments):
            values.append(arguments[index + 1])
            del arguments[index : index + 2]
        else:
            index += 1
    return values

"""What a sandbox has to hide, as the daemon reports it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fsmount.host.credentials import Credentials


class Surroundings(NamedTuple):
    home: str
    config: str
    config_files: Sequence[str]
    config_texts: Sequence[str]
    folders: Sequence[str]
    """Of directory backends."""
    repositories: Sequence[tuple[str, Sequence[str]]]
    """Each with its folders of memory and of skills."""
    credentials: Credentials

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Surroundings":
        raw = cls(*fields)
        return raw._replace(credentials=Credentials(*fields[-1]))

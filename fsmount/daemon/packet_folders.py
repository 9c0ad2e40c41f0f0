"""Where packets lie. That has to be known before the config is read, since their files are no part of it."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping

from policy.config.build import declared_packets
from policy.errors import ConfigError
from policy.names import is_within
from policy.sources import Source


class PacketFolders:
    def __init__(self, top: str, real: Callable[[str], str]) -> None:
        """`top` is the config's real folder, and `real` resolves a path."""
        self._top, self._real = top, real

    def real(self, source: Source) -> str:
        """A packet's real folder. Raises ConfigError unless it lies strictly inside the top."""
        (path,), beside = source.folders, os.path.dirname(_file_of(source))
        folder = self._real(f"{self._top}/{path[2:]}" if path.startswith("@/") else f"{beside}/{path}")
        if folder == self._top or not is_within(folder, self._top):
            cause = f"the packet's path leads to {folder}, which is not a folder inside {self._top}"
            raise ConfigError(source.declared_at, cause, "Move the files to one that is")
        return folder

    def holds(self, folders: Collection[str], file: str) -> bool:
        """Whether the file lies in one of the folders. For a link, where it leads does not count."""
        return any(is_within(self._real(os.path.dirname(file)), folder) for folder in folders)

    def folders_in(self, texts: Mapping[str, str]) -> set[str]:
        """The folders of the packets that the files declare. A block inside a packet is only a sample."""
        if not any("packet" in text for text in texts.values()):
            return set()
        claims: list[tuple[str, str]] = []
        for source in declared_packets(texts):
            with contextlib.suppress(ConfigError):  # The config's own check reports these.
                if not self.holds([folder := self.real(source)], _file_of(source)):
                    claims.append((_file_of(source), folder))
        folders: set[str] = set()
        while claims:
            claimed = {folder for _, folder in claims}
            sure = [claim for claim in claims if not self.holds(claimed, claim[0])] or claims[:1]
            folders |= {folder for _, folder in sure}
            claims = [claim for claim in claims if claim not in sure and not self.holds(folders, claim[0])]
        return folders


def _file_of(source: Source) -> str:
    return source.declared_at.rpartition(":")[0]

"""Finding the settings that keep a program from using our hooks or our server."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fsmount.programs.program import SERVER
from fsmount.programs.settings_files import setting_in

ASK = "Ask your administrator."


class Layers(NamedTuple):
    """A program's files of settings, weakest first."""

    files: Sequence[str]
    managed: Collection[str] = ()
    """Those of them that the user cannot change."""

    def remedy(self, file: str, own: str) -> str:
        return ASK if file in self.managed else own

    def switch(self, name: str, *, off: bool) -> Iterator[str]:
        """A setting that turns the hooks off if it is `off`."""
        value, file = setting_in(self.files, name)
        if value is off:
            yield f"`{name}` in {file} turns its hooks off. {self.remedy(file, 'Take that out.')}"

    def servers(self, name: str, *, allows: bool) -> Iterator[str]:
        """A list of the only MCP servers that it `allows`, or else of those that it does not."""
        names, file = setting_in(self.files, name)
        if names and isinstance(names, list) and (SERVER in names) != allows:
            remedy = self.remedy(file, "Change that list.")
            yield f"`{name}` in {file} rules slotfs's MCP server out. {remedy}"

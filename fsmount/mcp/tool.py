"""What all tools share. Each is a struct of its parameters, and its docstring is what an agent reads."""

import contextlib
import posixpath
from typing import Any, ClassVar, Literal, Self, get_args

import msgspec

from fsmount.client.files import SlotFiles
from fsmount.client.slots import Slots
from policy.errors import UsageError
from policy.names import canonical, join
from policy.text import printable

_TYPES = {str: "string", int: "integer", bool: "boolean"}
_HINTS = {
    "reads": {"readOnlyHint": True},
    "adds": {"destructiveHint": False},
    "destroys": {"destructiveHint": True},
}


class Tool(msgspec.Struct):
    tool_name: ClassVar[str]
    effect: ClassVar[Literal["reads", "adds", "destroys"]] = "reads"
    ignores_unknown_parameters: ClassVar[bool] = False

    @classmethod
    def described(cls) -> dict[str, object]:
        """The tool's entry for `tools/list`. It is in every prompt, so empty defaults are left out."""
        fields = msgspec.structs.fields(cls)
        properties = {
            field.name: {"type": _TYPES[(*get_args(field.type), field.type)[0]]}
            | ({} if field.required or not field.default else {"default": field.default})
            for field in fields
        }
        required = [field.name for field in fields if field.required]
        return {
            "name": cls.tool_name,
            "description": " ".join((cls.__doc__ or "").split()),
            "inputSchema": {"type": "object", "properties": properties}
            | ({"required": required} if required else {}),
            "annotations": _HINTS[cls.effect] | {"openWorldHint": False},
        }

    @classmethod
    def parsed(cls, given: dict[str, Any]) -> Self:
        if "folder" in given and not given.get("slot"):
            raise UsageError("The parameter `folder` is now called `slot`. Call again with `slot`.")
        fields, values, faults = {field.name: field for field in msgspec.structs.fields(cls)}, {}, []
        for name, value in given.items():
            # Some clients send null or "" for each parameter that they leave out.
            if value is None or (value == "" and not (name in fields and fields[name].required)):
                continue
            if name not in fields:
                faults += [] if cls.ignores_unknown_parameters else [f"`{name}`: There is no such parameter"]
                continue
            try:
                value = msgspec.convert(value, fields[name].type, strict=False)
                values[name] = max(value, 0) if type(value) is int else value
            except (msgspec.ValidationError, UnicodeError) as error:
                faults.append(f"`{name}`: {error}")
        required = (name for name, field in fields.items() if field.required)
        faults += [f"`{name}`: Field required" for name in required if given.get(name) is None]
        if faults:
            raise UsageError(f"{'; '.join(faults)}. {cls.tool_name} takes: {', '.join(fields)}.")
        return cls(**values)

    def call(self, slots: Slots) -> str:
        """Blocks. Raises SlotfsError or OSError."""
        raise NotImplementedError


class FileTool(Tool):
    """A tool that works on a path in one slot. Squadron's ignore parameters that they do not know."""

    ignores_unknown_parameters = True

    slot: str


def path_in_slot(files: SlotFiles, given: str) -> str:
    """The path that an agent has `given`, as the slot spells it. The mount judges symlinks."""
    path = posixpath.normpath(given)
    if "\0" in path:
        raise UsageError("The path holds a NUL character. Remove it.")
    if path.startswith("/"):
        raise UsageError(f"`{given}` is absolute. Give a path relative to the slot.")
    if path.partition("/")[0] == "..":
        raise UsageError(f"`{given}` leaves the slot. Stay inside it, or name another slot.")
    found = ""
    for name in [] if path == "." else path.split("/"):
        found = join(found, _stored_name(files, found, name))
    return found


def _stored_name(files: SlotFiles, folder: str, name: str) -> str:
    """The entry that `name` means. An agent cannot see Unicode's normal form, and repeats our escapes."""
    with contextlib.suppress(OSError):
        if (name.isascii() and "\\" not in name) or files.mode(join(folder, name), follow=False):
            return name
        names = (posixpath.basename(entry.path) for entry in files.entries(folder))
        alike = (stored for stored in names if canonical(printable(stored)) == canonical(name))
        return min(alike, default=name)
    return name

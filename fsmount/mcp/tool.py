"""What all tools share. Each is a struct of its parameters, and its docstring is what an agent reads."""

from typing import Any, ClassVar, Literal, Self, get_args

import msgspec

from fsmount.daemon.call import Call
from policy.errors import UsageError

_TYPES = {str: "string", int: "integer", bool: "boolean"}
_HINTS = {
    "reads": {"readOnlyHint": True},
    "adds": {"destructiveHint": False},
    "destroys": {"destructiveHint": True},
}


class Tool(msgspec.Struct):
    tool_name: ClassVar[str]
    effect: ClassVar[Literal["reads", "adds", "destroys"]] = "reads"
    needs: ClassVar[Literal["recall", "history"] | None] = None
    """A trait that one of the caller's slots must have for the tool to be listed."""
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

    async def run(self, call: Call) -> str:
        """Raises SlotfsError or OSError."""
        raise NotImplementedError

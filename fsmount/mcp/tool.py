"""What all tools share. Each is a model of its parameters, and its docstring is what an agent reads."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from fsmount.client.slots import Slots

SlotName = Annotated[str, Field(description="A slot's name, as the instructions list it.")]
Amount = Annotated[int, AfterValidator(lambda number: max(number, 0))]
"""A negative one stands for the default, as 0 does."""
Effect = Literal["reads", "adds", "destroys"]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool_name: ClassVar[str]
    effect: ClassVar[Effect] = "reads"

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Some clients send null or "" for each parameter that they leave out."""
        required = {name for name, field in cls.model_fields.items() if field.is_required()}
        return {
            name: value
            for name, value in given.items()
            if value is not None and (value != "" or name in required)
        }

    def call(self, slots: Slots) -> str:
        """Blocks. Raises SlotfsError or OSError."""
        raise NotImplementedError


class SquadronTool(Tool):
    """As in Squadron, an unknown parameter is ignored."""

    model_config = ConfigDict(extra="ignore")

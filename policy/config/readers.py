"""From a setting's value to what it means. Each reader raises ValueError with what it expects."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from policy.units import parse_duration, parse_size

Value: TypeAlias = "str | bool | float | list[Value] | None"
Readers = Mapping[str, Callable[[Value], Any]]


def read_size(value: Value) -> int:
    return parse_size(str(value))


def read_duration(value: Value) -> float:
    return parse_duration(str(value))


def read_flag(value: Value) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false, without quotes")
    return value


def read_text(value: Value) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("text in quotes")
    return value

"""The base class and the field types that a scenario's tables share."""

from typing import Annotated

from pydantic import BeforeValidator, field_validator

from jostle.worlds.common.validation import Options


class ScenarioTable(Options):
    """A table with no boolean key, so that `true` is refused instead of being read as 1."""

    @field_validator("*", mode="before")
    @classmethod
    def _reject_booleans(cls, value: object) -> object:
        if _contains_boolean(value):
            raise ValueError("it cannot be true or false")
        return value


def _contains_boolean(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_contains_boolean, value))
    return isinstance(value, bool)


def _convert_integer(value: object) -> object:
    return str(value) if type(value) is int else value


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Name = Annotated[str, BeforeValidator(_convert_integer)]  # 2 is the same name as "2"
Names = Annotated[list[Name], BeforeValidator(_wrap_scalar)]  # a list, or a single name

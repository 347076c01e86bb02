"""Merge and validate settings, with errors that name the offending key."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from jostle.worlds.inputs import InputError, build_unknown_name_error

type SettingsLayer = dict[str, Any]  # nested tables, as in a TOML settings file


class Options(BaseModel):
    """An immutable table of settings that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate_options[Model: BaseModel](
    model: type[Model], values: Mapping[str, Any], section: str = ""
) -> Model:
    """Parse `values` as an instance of `model`.

    Args:
        model: The pydantic model of the table.
        values: The table's keys and values.
        section: The table's dotted name, such as "world", which prefixes keys in error messages.

    Raises:
        InputError: A key is unknown, missing or invalid. The message names the first such key.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _build_validation_error(model, error.errors()[0], section) from None


def _build_validation_error(model: Any, details: ErrorDetails, section: str) -> InputError:
    location = [str(part) for part in details["loc"]]
    path = [section, *location] if section else location
    if details["type"] == "extra_forbidden":
        for table in location[:-1]:
            # For `dict[str, Model]` or `list[Model]`, descend into the type of the values.
            type_arguments = get_args(model)
            model = type_arguments[-1] if type_arguments else model.model_fields[table].annotation
            if type(None) in get_args(model):  # an optional table
                model = get_args(model)[0]
        known_keys = (".".join([*path[:-1], key]) for key in model.model_fields)
        return build_unknown_name_error("setting", ".".join(path), known_keys)
    reason = details["msg"].removeprefix("Value error, ")
    if not location:
        return InputError(reason)
    if details["type"] == "missing":
        return InputError(f"{'.'.join(path)} is missing")
    return InputError(f"{'.'.join(path)} = {details['input']!r}: {reason}")


def normalize_key(key: str) -> str:
    """Convert a dotted key to lower case, except for what follows `world.`.

    A world's keys may be case-sensitive, as a PettingZoo environment's arguments are.
    """
    prefix, separator, world_key = [*re.split(r"(?i)((?:^|\.)world\.)", key, maxsplit=1), "", ""][
        :3
    ]
    return (prefix + separator).lower() + world_key


def merge_settings(*layers: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Merge nested tables recursively, and normalize their keys with `normalize_key`.

    Args:
        layers: The tables to merge. A later layer overrides an earlier one.
        prefix: The dotted path of these tables, with a trailing dot, if they are not at the top.
    """
    result: dict[str, Any] = {}
    for layer in layers:
        for raw_key, value in layer.items():
            path = normalize_key(f"{prefix}{raw_key}")
            key = path.removeprefix(prefix)
            if isinstance(value, Mapping):
                previous = result.get(key)
                base = previous if isinstance(previous, Mapping) else {}
                value = merge_settings(base, value, prefix=f"{path}.")
            result[key] = value
    return result

"""Overrides of single entries of a scenario, as in `--set world.stairs.north.width=1.5`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.io.fields import ScenarioTable
from jostle.worlds.building.io.scenario import Exit, InnerDoor, OccupantGroup, Stair
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError, build_unknown_name_error

type EntryOverrides = dict[str, Any]  # an entry's name or number: a table of its changed keys

_ALL_ENTRIES = "all"
_ALTERNATIVE_KEYS = ({"people", "area_per_person_m2"}, {"door", "doors"})
_PARAMETER_PAIRS = ({"mean", "sd"}, {"min", "max"}, {"p1", "p99"})


def apply_overrides[Entry: (Exit, InnerDoor, Stair, OccupantGroup)](
    entries: Sequence[Entry], overrides: EntryOverrides, table: str
) -> list[Entry]:
    """Return `entries` with the keys in `overrides` changed.

    Args:
        entries: The entries of one of the scenario's arrays of tables.
        overrides: The changed keys, by an entry's name, its number from 1, or `all`.
        table: The array's key, such as `stairs`.

    Raises:
        InputError: If a name matches no entry, or a changed entry is invalid.
    """
    updated = list(entries)
    # `all` is applied first, so that an override of one entry takes precedence.
    for selector in sorted(overrides, key=lambda selector: selector != _ALL_ENTRIES):
        section = f"world.{table}.{selector}"
        changes = overrides[selector]
        if not isinstance(changes, dict):
            raise InputError(
                f"{section} must name an entry and a key, as in world.{table}.NAME.{selector}"
            )
        if isinstance(changes.get("people"), float):
            raise InputError(f"{section}.people = {changes['people']}: give an integer")
        for index in _select_entries([entry.name for entry in entries], selector, table):
            values = _merge_entry(updated[index], changes)
            updated[index] = validate_options(type(entries[index]), values, section)
    return updated


def _select_entries(names: list[str | None], selector: str, table: str) -> Sequence[int]:
    noun = table.removesuffix("s")
    if not names:
        raise InputError(f"world.{table}.{selector} has no effect: the scenario has no {table}")
    if selector in names:
        return [names.index(selector)]
    if selector == _ALL_ENTRIES:
        return range(len(names))
    numbers = [str(number) for number in range(1, len(names) + 1)]
    if (number := selector.removeprefix(f"{noun} ")) in numbers:
        return [numbers.index(number)]
    known_names = [name or number for name, number in zip(names, numbers, strict=True)]
    raise build_unknown_name_error(noun, selector, known_names)


def _merge_entry(entry: ScenarioTable, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `entry` with `changes`, without the alternatives of the changed keys."""
    replaced = {key for keys in _ALTERNATIVE_KEYS if keys & changes.keys() for key in keys}
    values = {key: value for key, value in entry if key not in replaced} | dict(changes)
    for key, value in entry:
        if isinstance(value, DistributionSpec) and key in changes:
            values[key] = _merge_distribution(value.model_dump(exclude_defaults=True), changes[key])
    return values


def _merge_distribution(parameters: dict[str, Any], changes: object) -> object:
    """Merge `changes` into `parameters`, unless they describe another distribution completely."""
    if not isinstance(changes, dict):
        return changes
    is_replacement = any(
        pair <= changes.keys() and ("distribution" in changes or not pair <= parameters.keys())
        for pair in _PARAMETER_PAIRS
    )
    return changes if is_replacement else parameters | changes

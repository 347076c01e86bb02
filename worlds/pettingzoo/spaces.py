"""Serialize Gymnasium spaces as plain data, which messages and population files can hold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from jostle.worlds.arrays import Floats
from jostle.worlds.inputs import InputError


def serialize_space(space: spaces.Space, *, bounds: bool) -> dict[str, Any]:
    """Convert `space` to JSON-compatible data.

    Args:
        space: The space to convert.
        bounds: Include the bounds of each `Box`, made finite. Only action spaces need them.

    Raises:
        InputError: `space` has no fixed size.
    """
    fields: dict[str, Any]
    match space:
        case spaces.Box():
            fields = {"shape": list(space.shape), "dtype": space.dtype.name}
            if bounds:
                low, high = _get_finite_bounds(space)
                fields |= {"low": low.tolist(), "high": high.tolist()}
            return {"Box": fields}
        case spaces.Discrete():
            return {"Discrete": {"n": int(space.n), "start": int(space.start)}}
        case spaces.MultiDiscrete():
            fields = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"MultiDiscrete": fields | {"dtype": space.dtype.name}}
        case spaces.MultiBinary():
            return {"MultiBinary": list(map(int, space.shape))}
        case spaces.Text():
            return {"Text": {"max_length": space.max_length, "charset": space.characters}}
        case spaces.Dict():
            return {
                "Dict": [
                    [key, serialize_space(subspace, bounds=bounds)]
                    for key, subspace in space.items()
                ]
            }
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {kind: [serialize_space(subspace, bounds=bounds) for subspace in space.spaces]}
    raise InputError(f"{space} has no fixed size, so no network can take it")


def deserialize_space(description: dict[str, Any]) -> spaces.Space:
    """Rebuild a space from the result of `serialize_space`.

    Raises:
        InputError: `description` is not such a result.
    """
    match description:
        case {"Box": {"shape": shape, "dtype": dtype, "low": low, "high": high}}:
            low, high = (np.array(bound, dtype).reshape(shape) for bound in (low, high))
            return spaces.Box(low, high, dtype=dtype)
        case {"Box": {"shape": shape}}:
            return spaces.Box(-np.inf, np.inf, shape)
        case {"Discrete": fields}:
            return spaces.Discrete(**fields)
        case {"MultiDiscrete": fields}:
            return spaces.MultiDiscrete(**fields)
        case {"MultiBinary": shape}:
            return spaces.MultiBinary(shape)
        case {"Text": fields}:
            return spaces.Text(**fields)
        case {"Dict": subspaces}:
            return spaces.Dict([(key, deserialize_space(subspace)) for key, subspace in subspaces])
        case {"Tuple": subspaces}:
            return spaces.Tuple(map(deserialize_space, subspaces))
        case {"OneOf": subspaces}:
            return spaces.OneOf(map(deserialize_space, subspaces))
    raise InputError(f"{description} does not describe a space")


def iter_leaf_spaces(space: spaces.Space) -> Iterator[spaces.Space]:
    """Yield the subspaces of `space` that are neither `Dict` nor `Tuple`, depth first."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for subspace in space.values() if isinstance(space, spaces.Dict) else space:
            yield from iter_leaf_spaces(subspace)
    else:
        yield space


def build_from_leaves(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Build a member of `space` from one value per leaf, in the order of `iter_leaf_spaces`."""
    if isinstance(space, spaces.Dict):
        return {key: build_from_leaves(subspace, values) for key, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(build_from_leaves(subspace, values) for subspace in space)
    return next(values)


def _get_finite_bounds(box: spaces.Box) -> tuple[Floats, Floats]:
    """Return flat, finite bounds of `box`.

    An axis with one bound gets a range of width 2 from that bound. An axis with none gets [-1, 1].
    """
    low = box.low.astype(np.float64).ravel()
    high = box.high.astype(np.float64).ravel()
    has_low = box.bounded_below.ravel()
    has_high = box.bounded_above.ravel()
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    return low, np.where(has_high, high, low + 2)

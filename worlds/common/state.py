"""Convert between a world's tables and the flat arrays that files and messages can hold.

Neither safetensors nor the wire format takes structured arrays. Each field of a structured array
is therefore stored under the key `TABLE.FIELD`, and a plain array under the key `TABLE`.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.inputs import InputError


def serialize_tables(tables: Mapping[str, Array]) -> Arrays:
    """Return a copy of each field of each table, keyed by name."""
    return {key: column.copy() for key, column in _iter_columns(tables)}


def restore_tables(tables: Mapping[str, Array], columns: Arrays) -> None:
    """Overwrite `tables` in place with `columns`, the result of `serialize_tables`.

    Raises:
        InputError: A field is absent from `columns`, or has another shape there.
    """
    for key, column in _iter_columns(tables):
        if key not in columns:
            raise InputError(f"the saved state of the world has no field {key!r}")
        if columns[key].shape != column.shape:
            raise InputError(
                f"field {key!r} of the world's saved state has shape {columns[key].shape}; "
                f"expected {column.shape}"
            )
        column[...] = columns[key]


def deserialize_table(columns: Arrays, name: str, dtype: np.dtype[np.void]) -> Array:
    """Build the one-dimensional table `name` from `columns`, which also give its length."""
    first_field = (dtype.names or ())[0]
    table = np.zeros(len(columns[f"{name}.{first_field}"]), dtype)
    restore_tables({name: table}, columns)
    return table


def _iter_columns(tables: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield the key and a writable view of each field, or of each plain array."""
    for name, table in tables.items():
        if table.dtype.names is None:
            yield name, table
        else:
            yield from ((f"{name}.{field}", table[field]) for field in table.dtype.names)

"""Type aliases for arrays, and the dtype of records that kernels access by field name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Arrays = dict[str, Array]


def build_record_dtype(**fields: Any) -> np.dtype[np.void]:
    """Build an aligned structured dtype from `name=dtype` pairs, in the given order."""
    return np.dtype(list(fields.items()), align=True)

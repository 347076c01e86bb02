"""Stores a nested dictionary of arrays and plain data in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays
from jostle.worlds.common.storage import FileFormat
from jostle.worlds.inputs import InputError

FORMAT = FileFormat("checkpoint", version=3, max_bytes=1 << 34)


def write_checkpoint(path: Path, tree: dict[str, Any]) -> None:
    """Write `tree` to `path` atomically. Arrays become tensors, and the rest JSON metadata."""
    arrays: Arrays = {}

    def extract_array(array: Any) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.asarray(array)
        return {"$array": name}

    outline = json.dumps(tree, default=extract_array)
    FORMAT.write(path, arrays, {"outline": outline})


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read the tree that `write_checkpoint` stored at `path`, with its format as "version".

    Raises:
        InputError: If the file is damaged, too large, or in a newer format.
    """
    arrays, metadata = FORMAT.read(path)

    def insert_array(node: dict[str, Any]) -> Any:
        return arrays[node["$array"]] if "$array" in node else node

    try:
        tree = dict(json.loads(metadata["outline"], object_hook=insert_array))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    return tree | {"version": metadata["version"]}

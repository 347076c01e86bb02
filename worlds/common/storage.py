"""Atomic file writes, and versioned safetensors files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from jostle.worlds.arrays import Arrays
from jostle.worlds.inputs import InputError


@contextmanager
def attach_path_to_errors(path: Path) -> Iterator[None]:
    """Make an `OSError` in this context name `path`, if it names no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".draft" in str(error.filename)):
            error.filename = str(path)
        raise


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically. A crash or a full disk leaves the old file intact."""
    temp_path = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with attach_path_to_errors(path), temp_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class FileFormat:
    """A versioned file format of arrays and JSON metadata, stored as safetensors.

    Attributes:
        name: The format's name, which is stored in each file and used in error messages.
        version: The version that `write` writes. `read` also accepts all earlier versions.
        max_bytes: Size of the largest file that `read` accepts.
    """

    name: str
    version: int
    max_bytes: int

    def write(self, path: Path, arrays: Arrays, metadata: dict[str, Any]) -> None:
        """Write `arrays` and the JSON-serializable `metadata` to `path`, atomically."""
        encoded_metadata = json.dumps({"format": self.name, "version": self.version, **metadata})
        # safetensors copies an array's buffer and ignores its strides.
        contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        replace_file(path, safetensors.numpy.save(contiguous_arrays, {"jostle": encoded_metadata}))

    def read(self, path: Path) -> tuple[Arrays, dict[str, Any]]:
        """Return the arrays and the metadata in `path`. The metadata includes "version".

        Raises:
            InputError: The file is too large, truncated, of another format, or of a newer version.
        """
        if path.stat().st_size > self.max_bytes:
            limit = f"{self.max_bytes >> 20:,} MiB"
            raise InputError(f"{path} is too large for a {self.name}: the limit is {limit}")
        try:
            with safe_open(path, "np") as file:
                metadata = json.loads((file.metadata() or {}).get("jostle", "{}"))
                self._check_metadata(path, metadata)
                return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
        except (SafetensorError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is cut short or is not a {self.name}: {error}") from None

    def _check_metadata(self, path: Path, metadata: object) -> None:
        if not isinstance(metadata, dict) or metadata.get("format") != self.name:
            raise InputError(f"{path} is a safetensors file, but not a jostle {self.name}")
        if metadata.get("version") not in range(1, self.version + 1):
            raise InputError(
                f"{path} is in {self.name} format {metadata.get('version')}, "
                f"and this jostle reads up to format {self.version}; upgrade jostle to open it"
            )

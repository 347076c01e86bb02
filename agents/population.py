"""The `Population` type, which holds agents' parameters, and its file format."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jostle.agents.migrations import migrate_traits
from jostle.worlds.arrays import Arrays
from jostle.worlds.common.storage import FileFormat
from jostle.worlds.inputs import InputError

FILE_NAME = "population.safetensors"
FORMAT = FileFormat("population", version=3, max_bytes=1 << 30)
SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Population:
    """The read-only arrays and the metadata from which agents are created."""

    kind: str  # "policy", "tables" or "own"
    arrays: Arrays
    traits: dict[str, Any]  # JSON metadata, whose keys depend on `kind`

    def __post_init__(self) -> None:
        for array in self.arrays.values():
            array.flags.writeable = False

    @property
    def sha256(self) -> str:
        """The hex digest of the arrays' names, dtypes, shapes and data. It excludes `traits`."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
            digest.update(array.tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Write the population to `path` atomically, as a safetensors file."""
        FORMAT.write(path, self.arrays, {"kind": self.kind, "traits": self.traits})


_pinned_populations = ContextVar[dict[str, Population]]("pinned_populations")


@contextmanager
def pin_populations(populations: Mapping[str, Population]) -> Iterator[None]:
    """In this context, make `read_population` return `populations[source]` for a source in it.

    Runs and sweeps pin their own copies, so that later changes to the original files do no harm.
    """
    with _pinned_populations.set(_pinned_populations.get({}) | dict(populations)):
        yield


def read_population(source: str | os.PathLike[str]) -> Population:
    """Read a population, and upgrade it to the current format.

    Args:
        source: A run directory, a population file or a shipped name. An existing path takes
            precedence over a name.

    Raises:
        InputError: If it cannot be found, is damaged, or is in a newer format.
    """
    if pinned := _pinned_populations.get({}).get(os.fspath(source)):
        return pinned
    path = _locate_file(Path(source).expanduser())
    arrays, metadata = FORMAT.read(path)
    if not (isinstance(metadata.get("kind"), str) and isinstance(metadata.get("traits"), dict)):
        raise InputError(f"{path} is damaged: it does not say what kind of population it holds")
    return Population(
        metadata["kind"], arrays, migrate_traits(metadata["kind"], metadata["traits"])
    )


def _locate_file(path: Path) -> Path:
    if (path / FILE_NAME).exists():
        return path / FILE_NAME
    if path.is_dir():
        raise InputError(f"{path} is a directory with no {FILE_NAME} in it")
    if path.exists():
        return path
    shipped = {file.stem: file for file in sorted(SHIPPED_DIRECTORY.glob("*.safetensors"))}
    if str(path) not in shipped:
        raise InputError(
            f"no population {str(path)!r}: it is not a run directory, a file, "
            f"or one of the shipped names ({', '.join(shipped)})"
        )
    return shipped[str(path)]

"""A recorded MetaDrive episode, in the record types of the `traffic` world, and its file format."""

from pathlib import Path
from typing import NamedTuple

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.state import deserialize_table, serialize_tables
from jostle.worlds.common.storage import FileFormat
from jostle.worlds.migrations.traffic import migrate_state
from jostle.worlds.traffic.dynamics import BODY
from jostle.worlds.traffic.state import CAR

_FORMAT = FileFormat("fidelity recording", version=2, max_bytes=1 << 30)
_TABLES = {"cars": CAR, "bodies": BODY}


class Recording(NamedTuple):
    """The state before each step of an episode, and each step's actions and results."""

    # The state: a row per seat and step. Driving cars come first, from oldest to newest.
    cars: Array
    bodies: Array
    shared_toll_steps: Ints  # one for each step
    # The transitions: a row per driving car and step.
    action: Floats
    outcome: Ints
    reward: Floats
    position: Floats
    observation: Floats

    def save(self, path: Path) -> None:
        """Write the recording to `path` atomically."""
        arrays = self._asdict()
        tables = {name: arrays.pop(name) for name in _TABLES}
        _FORMAT.write(path, arrays | serialize_tables(tables), {})


def read_recording(path: Path) -> Recording:
    """Read a file that `Recording.save` wrote. Raises `InputError` if it is not a recording."""
    arrays, metadata = _FORMAT.read(path)
    if metadata["version"] < _FORMAT.version:
        arrays = migrate_state(arrays)
    arrays |= {name: deserialize_table(arrays, name, dtype) for name, dtype in _TABLES.items()}
    return Recording._make(arrays[name] for name in Recording._fields)

"""Check a command's output paths before it starts, and write each file atomically."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from jostle.tools.config.settings import PathLike
from jostle.worlds.common.storage import attach_path_to_errors
from jostle.worlds.inputs import InputError

_TEMP_PREFIX = "partial-"


class OutputFile:
    """An output that is written to `temp_path`, and then moved into position by `publish`.

    The temporary file is `partial-NAME` in the same directory. It is not hidden, so that the user
    finds what a killed command had written.

    Args:
        destination: The final path.
        can_overwrite: Decides whether an existing file may be replaced. By default none may.

    Raises:
        InputError: If `destination` already exists or cannot be written.
    """

    def __init__(
        self, destination: PathLike, can_overwrite: Callable[[Path], bool] | None = None
    ) -> None:
        path = Path(destination).expanduser()
        self.path = path
        self._can_overwrite = can_overwrite
        if self._is_occupied(path):
            raise InputError(f"{path} already exists; choose another name")
        if not path.parent.is_dir():
            raise InputError(f"{path} cannot be written: there is no directory {path.parent}")
        try:
            self.temp_path = self._create_temp_file()
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}") from None
        self._owns_temp_file = True

    def publish(self, prefix: str = "") -> Path:
        """Move the temporary file to its final path, and return that path.

        Args:
            prefix: Prepended to the file name. If the path has been taken since the check, a number
                is added too, as in `2-name.csv`.
        """
        with attach_path_to_errors(self.path), self.temp_path.open("rb") as file:
            os.fsync(file.fileno())
        paths = self._iter_candidate_paths(prefix)
        path = self.temp_path.replace(next(path for path in paths if not self._is_occupied(path)))
        self._owns_temp_file = False
        return path

    def discard(self) -> None:
        """Delete the temporary file, unless it has been published or deleted already."""
        if self._owns_temp_file:
            self._owns_temp_file = False  # another command may now create one of the same name
            self.temp_path.unlink(missing_ok=True)

    def _create_temp_file(self) -> Path:
        paths = self._iter_candidate_paths(_TEMP_PREFIX)
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).touch(exist_ok=False)
                return path

    def _iter_candidate_paths(self, prefix: str) -> Iterator[Path]:
        yield self.path.with_name(prefix + self.path.name)
        for copy_number in count(2):
            yield self.path.with_name(f"{prefix}{copy_number}-{self.path.name}")

    def _is_occupied(self, path: Path) -> bool:
        return os.path.lexists(path) and not (self._can_overwrite and self._can_overwrite(path))


@contextmanager
def reserve_outputs(
    can_overwrite: Callable[[Path], bool] | None = None, /, **paths: PathLike | None
) -> Iterator[dict[str, OutputFile]]:
    """Yield an `OutputFile` for each path that is not None, and delete unpublished ones on exit.

    Args:
        can_overwrite: Decides whether an existing file may be replaced. By default none may.
        **paths: The output paths, by the name of their command-line flag.

    Raises:
        InputError: If a path exists, cannot be written, or is given twice.
    """
    outputs: dict[str, OutputFile] = {}
    try:
        for name, path in paths.items():
            if path is None:
                continue
            for other_name, other_output in outputs.items():
                if other_output.path.resolve() == Path(path).expanduser().resolve():
                    raise InputError(f"--{other_name} and --{name} both name {path}")
            outputs[name] = OutputFile(path, can_overwrite)
        yield outputs
    finally:
        for output in outputs.values():
            output.discard()

"""Let a command finish its other outputs after one of them has failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jostle.tools.progress import print_messages
from jostle.tools.text_output import format_result


class OutputError(OSError):
    """A command has done its work, but could not write some of its output files.

    Attributes:
        result: The command's result.
    """

    def __init__(self, errors: dict[Path, OSError], result: dict[str, Any]) -> None:
        path, first_error = next(iter(errors.items()))
        super().__init__(first_error.errno, first_error.strerror, str(path))
        self.result = result
        self._message = "; ".join(
            f"{path}: {error.strerror or error}" for path, error in errors.items()
        )

    def __str__(self) -> str:
        return self._message


class OutputFailures:
    """Records the first error of each output file.

    Attributes:
        errors: The errors so far, by the output's path.
    """

    def __init__(self) -> None:
        self.errors: dict[Path, Exception] = {}

    @contextmanager
    def record_errors(self, path: Path) -> Iterator[None]:
        """Suppress an exception in this context, and record it as the failure of `path`."""
        try:
            yield
        except Exception as error:
            self.errors.setdefault(path, error)

    def raise_recorded(self, result: dict[str, Any]) -> None:
        """Raise `OutputError` with `result` if any write has failed.

        An error that is not an `OSError` is raised itself, after `result` has been printed.
        """
        write_errors = {}
        for path, error in self.errors.items():
            if not isinstance(error, OSError):
                print_messages(format_result(result))
                raise error
            write_errors[path] = error
        if write_errors:
            raise OutputError(write_errors, result)

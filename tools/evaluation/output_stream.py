"""An output file that is written while an evaluation runs."""

from collections.abc import Callable

from jostle.runtime.traces.files import open_trace
from jostle.tools.output_errors import OutputFailures
from jostle.tools.outputs import OutputFile


class OutputStream:
    """The open temporary file of `output`. After a failure it is deleted and no longer written.

    Attributes:
        file: The text file, compressed as its suffix indicates.
    """

    def __init__(self, output: OutputFile, failures: OutputFailures) -> None:
        self.file = open_trace(output.temp_path, "wt")
        self._output = output
        self._failures = failures

    def call_writer[**Parameters](
        self,
        write: Callable[Parameters, object],
        /,
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> None:
        """Call `write`, which writes to `file`, and flush; record any error in `failures`."""
        path = self._output.path
        if path in self._failures.errors:
            return
        with self._failures.record_errors(path):
            write(*arguments, **keywords)
            self.file.flush()
        if path in self._failures.errors:
            self.close()
            self._output.discard()  # the other outputs may need its space

    def close(self) -> None:
        """Close `file`, and record any error in `failures`."""
        with self._failures.record_errors(self._output.path):
            self.file.close()

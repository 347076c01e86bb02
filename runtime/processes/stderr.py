"""A standard error stream that tolerates a closed terminal or pipe."""

import io
import os
import sys
from typing import Any, TextIO


class SafeStderr(io.TextIOBase):
    """A text stream that redirects itself to the null device after a failed write."""

    def __init__(self, stream: TextIO | None = None) -> None:
        """Wrap `stream`, or by default whatever `sys.stderr` is at the time of each write."""
        self._fixed_stream = stream

    @property
    def _stream(self) -> TextIO:
        return self._fixed_stream or sys.stderr

    def write(self, text: str) -> int:
        """Write and flush `text`, and return its length even if the write fails."""
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattribute__(self, name: str) -> Any:
        is_delegated = name in ("buffer", "encoding", "errors", "fileno", "isatty")
        return getattr(self._stream, name) if is_delegated else super().__getattribute__(name)

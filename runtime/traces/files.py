"""Opens and reads trace files."""

import bz2
import gzip
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from jostle.runtime.traces.events import Event
from jostle.runtime.traces.migrations import migrate_events
from jostle.worlds.inputs import InputError

VERSION = 3
LINE_LIMIT_BYTES = 1 << 30  # that of a message, since a line may hold a world's input files
_OPENERS: dict[str, Callable[..., Any]] = {
    ".bz2": bz2.open,
    ".gz": partial(gzip.open, compresslevel=3),
    ".xz": lzma.open,
}


def open_trace(path: Path, mode: str) -> IO[Any]:
    """Open `path` in `mode`, with the compression that its suffix indicates.

    Raises:
        InputError: If the suffix is that of an unsupported compression format.
    """
    if path.suffix.lower() in (".zst", ".zip", ".lz4"):
        raise InputError(f"{path}: traces are compressed as {', '.join(_OPENERS)}, or not at all")
    encoding = None if "b" in mode else "utf-8"
    file: IO[Any] = _OPENERS.get(path.suffix.lower(), open)(path, mode, encoding=encoding)
    return file


class Trace:
    """A trace file. Each iteration streams its events from the start, in the current format.

    Attributes:
        header: The first event.
        line: The line number of the latest event.
        cut_short: Whether the trace lacks a final event. Valid after a complete iteration.
    """

    def __init__(self, path: Path) -> None:
        """Read and validate the header.

        Raises:
            InputError: If `path` is not a trace, or is in a newer format.
        """
        self.path = path
        self.line = 0
        self.cut_short = False
        header = next(self._iter_stored_events(), {})
        if (header.get("event"), header.get("format")) != ("header", "trace"):
            raise InputError(f"{path} is not a jostle trace: it does not begin with a whole header")
        if header.get("version") not in range(1, VERSION + 1):
            raise InputError(
                f"{path} is in trace format {header.get('version')}, "
                f"and this jostle reads formats up to {VERSION}; upgrade jostle to open it"
            )
        self._stored_version: int = header["version"]
        self.header = next(iter(self))

    def __iter__(self) -> Iterator[Event]:
        events = self._iter_stored_events()
        with self.report_malformed_events():
            yield from events if self._stored_version == VERSION else migrate_events(events)

    @contextmanager
    def report_malformed_events(self) -> Iterator[None]:
        """Convert errors from missing or mistyped event fields to an `InputError` with the line."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged at line {self.line}: {error!r}") from error

    def _iter_stored_events(self) -> Iterator[Event]:
        self.cut_short = True
        for self.line, text in enumerate(self._iter_lines(), start=1):  # noqa: B020
            if text.strip() and (event := self._parse_line(text)):
                self.cut_short = event["event"] not in ("finished", "interrupted")
                yield event

    def _iter_lines(self) -> Iterator[bytes]:
        with open_trace(self.path, "rb") as file:
            try:
                yield from iter(partial(file.readline, LINE_LIMIT_BYTES), b"")
            except EOFError:  # a compressed file whose writer was killed
                return
            except (OSError, lzma.LZMAError, zlib.error) as error:
                raise InputError(f"{self.path} cannot be decompressed: {error}") from None

    def _parse_line(self, text: bytes) -> Event | None:
        """Parse one line as an event, or return None if it is an incomplete last line."""
        location = f"{self.path}, line {self.line}"
        if len(text) == LINE_LIMIT_BYTES:
            raise InputError(f"{location} is longer than the limit of {LINE_LIMIT_BYTES >> 20} MiB")
        try:
            # Steps are nearly all of a trace. pydantic's parser is over twice as fast, but refuses
            # what other lines may hold: a byte-order mark, or a file's name that is not Unicode.
            event = from_json(text) if text.startswith(b'{"event":"step"') else json.loads(text)
        except (RecursionError, ValueError) as error:
            if not text.endswith(b"\n"):  # the writer was killed in the middle of this line
                return None
            raise InputError(f"{location} is not a trace event: {error}") from None
        if not isinstance(event, dict) or not isinstance(event.get("event"), str):
            raise InputError(f"{location} is not a trace event")
        return event

"""Open the traces of one page, which share its scales and colours."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.trace_index import TraceIndex, read_labels
from jostle.tools.reports.charts import COLOURS
from jostle.worlds.inputs import InputError

MAX_CASES = len(COLOURS)
_SHARED_LABELS = ("agent", "unit", "tick_s", "actions")


class Case(NamedTuple):
    """One of a page's traces."""

    name: str
    colour: str  # of its lines in charts
    content: TraceIndex


@contextmanager
def open_cases(traces: Mapping[str, Trace]) -> Iterator[list[Case]]:
    """Read `traces`, which are keyed by name, and yield a case for each.

    Raises:
        InputError: A trace is damaged, or its agents or units are not those of the first.
    """
    _check_comparable(traces)
    with ExitStack() as stack:
        cases = [
            Case(name, colour, TraceIndex(trace, stack.enter_context(tempfile.TemporaryFile())))
            for (name, trace), colour in zip(traces.items(), COLOURS, strict=False)
        ]
        try:
            yield cases
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            paths = " or ".join(str(trace.path) for trace in traces.values())
            raise InputError(f"{paths} is damaged: {error!r}") from error


def _check_comparable(traces: Mapping[str, Trace]) -> None:
    if len(traces) > MAX_CASES:
        raise InputError(f"a page compares at most {MAX_CASES} traces; got {len(traces)}")
    labels = {}
    for name, trace in traces.items():
        with trace.report_malformed_events():
            labels[name] = read_labels(trace.header).model_dump()
    (first_name, expected), *others = labels.items()
    for name, actual in others:
        for key in _SHARED_LABELS:
            if actual[key] != expected[key]:
                raise InputError(
                    f"{first_name} and {name} cannot share a page's scales: their worlds have "
                    f"{key}={expected[key]!r} and {key}={actual[key]!r}; report each separately"
                )

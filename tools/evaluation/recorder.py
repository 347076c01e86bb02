"""Stream an evaluation's fragments to its traces and its exports."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from jostle.runtime.messages import Fragment
from jostle.runtime.traces.writer import TraceWriter
from jostle.tools.config.settings import PathLike
from jostle.tools.evaluation.output_stream import OutputStream
from jostle.tools.evaluation.preparation import EvaluationPlan
from jostle.tools.output_errors import OutputFailures
from jostle.tools.outputs import OutputFile
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import Export
from jostle.worlds.protocol import World


def check_export_names(world: World, exports: Mapping[str, PathLike | None]) -> None:
    """Raise `InputError` if `exports` has a path for a format that `world` does not write."""
    for name, path in exports.items():
        if path is not None and name not in world.kind.exports:
            raise InputError(f"{world.setup.name} has no {name} file to write")


class Recorder:
    """The writers of one evaluation's streamed files. One file's failure affects no other.

    Args:
        source: The path or name of the main population.
        traces: The files that each receive the trace.
        outputs: Files by name, of which those that name an export of the world are written.
        failures: Receives the errors of writing.
        stack: Closes the files.
    """

    def __init__(
        self,
        source: str,
        plan: EvaluationPlan,
        traces: Sequence[OutputFile],
        outputs: Mapping[str, OutputFile],
        failures: OutputFailures,
        stack: ExitStack,
    ) -> None:
        self._traces: list[tuple[OutputStream, TraceWriter]] = []
        self._exports: list[tuple[OutputStream, Export]] = []
        for trace in traces:
            stream = stack.enter_context(closing(OutputStream(trace, failures)))
            writer = TraceWriter(stream.file)
            stream.call_writer(
                writer.write_header,
                plan.world,
                command="eval",
                population=source,
                weights_sha256=plan.weights_sha256,
                settings=plan.settings.model_dump(
                    mode="json", include={"agent_class", "lcf_deg", "groups"}, exclude_none=True
                ),
                groups=plan.seats_by_group,
            )
            self._traces.append((stream, writer))
        for name, create_exporter in plan.world.kind.exports.items():
            if output := outputs.get(name):
                stream = stack.enter_context(closing(OutputStream(output, failures)))
                self._exports.append((stream, create_exporter(plan.world, stream.file)))

    def write_fragment(self, fragment: Fragment) -> None:
        """Pass `fragment` to every writer."""
        for stream, writer in self._traces:
            stream.call_writer(writer.write_fragment, fragment)
        for stream, exporter in self._exports:
            stream.call_writer(exporter.add, fragment.ledger, fragment.records)

    def finish_exports(self) -> None:
        """Complete the exports, after the last fragment."""
        for stream, exporter in self._exports:
            stream.call_writer(exporter.finish)

    def finish_traces(self, episode_rows: list[dict[str, Any]], result: dict[str, Any]) -> None:
        """End the traces with each episode's scores and the result."""
        for stream, writer in self._traces:
            stream.call_writer(writer.write_event, "episodes", scores=episode_rows)
            stream.call_writer(writer.write_event, "finished", **result)

"""Implement `jostle report`: a self-contained HTML page about traces, runs or a sweep."""

import os
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from jostle.agents.population import read_population
from jostle.runtime.traces.files import Trace
from jostle.tools.config.settings import PathLike
from jostle.tools.outputs import reserve_outputs
from jostle.tools.rendering.palette import LEVELS_OF_SERVICE, to_css
from jostle.tools.reports import downsampling, sample_episode, sections
from jostle.tools.reports.cases import open_cases
from jostle.tools.reports.comparison import build_comparison_section, build_inputs_section
from jostle.tools.reports.junctions import Alternative, build_junction_tables
from jostle.tools.reports.names import get_relative_names
from jostle.tools.reports.player import build_player_data
from jostle.tools.reports.runs import Cohort, read_cohorts
from jostle.tools.reports.series_charts import render_series_charts
from jostle.tools.reports.summary import Provenance, build_summary
from jostle.tools.reports.sweep_results import SweepResults
from jostle.tools.reports.trace_charts import render_trace_charts
from jostle.tools.sweeps.results import FILE_NAME
from jostle.worlds.common.storage import attach_path_to_errors
from jostle.worlds.inputs import InputError

_GENERATOR_TAG = b'<meta name="generator" content="jostle '
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    trace: PathLike | None = None,
    world: str | None = None,
) -> dict[str, Any]:
    """Write a self-contained HTML report.

    Args:
        runs: Run directories and sweep directories, and either traces or one population. Several
            traces are compared. A population is evaluated first. With neither, the player shows a
            sample episode from the first sweep or run.
        out: The .html file to write. It may exist only if it is an earlier report.
        trace: A trace to play, as an alternative to listing it in `runs`.
        world: The world in which to evaluate the population, or the first directory. A shipped
            population has a default.

    Returns:
        The `page`'s path and size in `bytes`, the counts of `runs`, `sweeps` and `incidents`, and a
            description of the `episode` shown.

    Raises:
        InputError: An input is missing or damaged, the inputs conflict, or `out` is invalid.
    """
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    directories, population, trace_paths = _classify_inputs(
        [Path(path).expanduser() for path in paths], trace, world
    )
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out} does not end in .html")
    with reserve_outputs(_is_report, out=out) as outputs:
        html, summary = _render_page(directories, population, world, trace_paths)
        with attach_path_to_errors(outputs["out"].path):
            outputs["out"].temp_path.write_text(html, encoding="utf-8", errors="replace")
        page = outputs["out"].publish()
    return {"page": str(page), "bytes": page.stat().st_size} | summary


def _render_page(
    directories: list[Path], population: str | None, world: str | None, trace_paths: list[Path]
) -> tuple[str, dict[str, Any]]:
    """Return the page's HTML, and the counts and description that `report` returns."""
    sweeps = [
        SweepResults(directory) for directory in directories if (directory / FILE_NAME).exists()
    ]
    runs_by_sweep = {sweep.directory: sweep.runs for sweep in sweeps}
    cohorts = read_cohorts(
        run for directory in directories for run in runs_by_sweep.get(directory, [directory])
    )
    parts: dict[str, Any] = {
        "sweeps": [sections.build_sweep_section(sweep) for sweep in sweeps],
        "training": cohorts and sections.build_training_section(cohorts),
    }
    comparisons = [name for name, part in parts.items() if part]

    with tempfile.TemporaryDirectory() as temp_directory:
        sample_trace_path = Path(temp_directory, "trace.jsonl.gz")
        if trace_paths:
            traces = list(map(Trace, trace_paths))
            provenances = [_infer_provenance(trace, cohorts) for trace in traces]
            parts |= _build_trace_sections(traces, provenances)
        elif population is not None:
            provenance = sample_episode.record_evaluation(population, world, sample_trace_path)
            parts |= _build_trace_sections([Trace(sample_trace_path)], [provenance])
        else:
            parts |= _build_sample_sections(cohorts, sweeps, Path(temp_directory))
    trace_parts = ["episode"]
    if len(trace_paths) > 1:
        trace_parts = ["comparison", "episode", "inputs"]
    elif parts["episode"] and len(parts["episode"]["player"]["cases"]) == 1:
        trace_parts = ["scores", "episode", "inputs"]
    if parts.get("junctions") and (trace_paths or population or not sweeps):
        trace_parts.insert(1, "junctions")
    is_trace_first = (trace_paths or population) and not sweeps
    has_incidents = parts["episode"] and parts["episode"]["player"]["kinds"]
    names = get_relative_names(directories or trace_paths) or [str(population)]
    html = _TEMPLATES.get_template("page.html").render(
        title=", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else ""),
        version=version("jostle"),
        order=trace_parts + comparisons if is_trace_first else comparisons + trace_parts,
        level_colours={level: to_css(colour) for level, colour in LEVELS_OF_SERVICE.items()},
        part_names={
            "junctions": "Junctions and approaches",
            "sweeps": "Sweep",
            "training": "Training",
            "scores": "Scores" if trace_paths or population else "One episode",
            "comparison": "Comparison",
            "inputs": "Shared inputs" if len(trace_paths) > 1 else "Inputs",
            "episode": "What went wrong, and where" if has_incidents else "What happened",
        },
        **parts,
    )
    return html, {
        "runs": sum(len(cohort.runs) for cohort in cohorts),
        "sweeps": len(sweeps),
        "incidents": parts["incidents"],
        "episode": parts["episode_description"],
    }


def _classify_inputs(
    paths: list[Path], trace: PathLike | None, world: str | None
) -> tuple[list[Path], str | None, list[Path]]:
    """Split the inputs into directories, an optional population, and distinct traces."""
    directories = [path for path in paths if path.is_dir()]
    traces = [path for path in paths if path.is_file() and path.suffix.lower() != ".safetensors"]
    populations = [str(path) for path in paths if path not in (*directories, *traces)]
    traces += [] if trace is None else [Path(trace).expanduser()]
    for name in populations:
        if ".json" in name.lower() and not Path(name).exists():
            raise InputError(f"there is no trace {name}")
        if world is None:
            read_population(name)  # raises a specific error for an unknown name
    if world is not None and traces:
        raise InputError("a trace names its own world, so leave out --world")
    if world is not None and not populations and directories:
        populations = [str(directories[0])]
    sources = [*populations, *map(str, traces)]
    if populations and len(sources) > 1:
        raise InputError(
            f"a page plays traces or one population, not {' and '.join(sources)}; to compare "
            "populations, record a trace of each with `jostle eval --trace`"
        )
    if not (directories or sources):
        raise InputError("name a trace, a run, a sweep or a population to report on")
    distinct_traces = list({path.resolve(): path for path in traces}.values())
    return directories, next(iter(populations), None), distinct_traces


def _is_report(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return _GENERATOR_TAG in file.read(1024)


def _infer_provenance(trace: Trace, cohorts: list[Cohort]) -> Provenance:
    """Attribute `trace` to the run whose directory holds it or whose weights it has, if any."""
    with trace.report_malformed_events():
        weights = trace.header.get("weights_sha256")
        training = trace.header["world"]["training"]
        population_name = str(trace.header.get("population") or f"the weights {str(weights)[:12]}")
    origin = "training, with its aids" if training else "evaluation, with no training aids"
    source = f"From {origin}: the trace {trace.path.name}."
    for run in (run for cohort in cohorts for run in cohort.runs):
        directory = run.directory
        if trace.path.resolve() == directory.trace_path.resolve() or (
            directory.population_path.exists()
            and read_population(directory.population_path).sha256 == weights
        ):
            return Provenance(run.name, source)
    population_name = trace.path.resolve().parent.name if training else population_name
    warning = (
        f"This trace is of {population_name}. "
        "It is not of the final weights of any run on this page."
    )
    return Provenance(population_name, source, (warning,) if cohorts else ())


def _build_sample_sections(
    cohorts: list[Cohort], sweeps: list[SweepResults], temp_directory: Path
) -> dict[str, Any]:
    """Record and show sample episodes. If that fails, the page gives the reason instead."""
    try:
        if sweeps:
            sources = sample_episode.get_sweep_sources(sweeps[0])
        else:
            sources = {"": sample_episode.get_run_source(cohorts[0].runs[0])}
        paths = [temp_directory / f"{index}.jsonl.gz" for index in range(len(sources))]
        provenances = list(
            map(sample_episode.record_sample_episode, sources.values(), paths, strict=True)
        )
    except InputError as error:
        hint = "For incidents and a player, also name a trace from `jostle eval --trace`."
        return _build_empty_sections(f"No episode was played: {error}. {hint}")
    parts = _build_trace_sections(list(map(Trace, paths)), provenances, list(sources))
    if len(sources) > 1:
        note = "One episode of each alternative, with the first seed. The tables use all seeds."
        parts["episode"]["notes"].insert(0, note)
    return parts


def _build_empty_sections(reason: str) -> dict[str, Any]:
    return {"episode": None, "incidents": None, "episode_description": reason}


def _build_trace_sections(
    traces: list[Trace], provenances: list[Provenance], names: Sequence[str] = ()
) -> dict[str, Any]:
    names = names or get_relative_names([trace.path for trace in traces])
    with open_cases(dict(zip(names, traces, strict=True))) as cases:
        indices = [case.content for case in cases]
        selections = [downsampling.select_samples(index, len(cases)) for index in indices]
        notes = [
            f"{case.name}: " * (len(cases) > 1) + note
            for case, selection in zip(cases, selections, strict=True)
            for note in downsampling.describe_downsampling(case.content, selection)
        ]
        player = build_player_data(cases, selections)
        if not player["hasPositions"]:
            notes.append(f"{indices[0].world} gives no positions, so there is no picture.")
        summaries = list(map(build_summary, indices, provenances, strict=True))
        return {
            "summary": summaries[0],
            "comparison": build_comparison_section(cases, summaries),
            "junctions": build_junction_tables(
                [Alternative(case.name, {0: case.content.result}) for case in cases]
            ),
            "inputs": build_inputs_section(cases),
            "episode": {
                "player": player,
                "charts": render_trace_charts(cases) + render_series_charts(cases),
                "notes": notes,
            },
            "incidents": sum(len(index.incidents) for index in indices),
            "episode_description": " ".join(
                f"{summary['heading']}. {provenance.source}"
                for summary, provenance in zip(summaries, provenances, strict=True)
            ),
        }

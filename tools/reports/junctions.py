"""Build the page's tables of junctions and approaches, and compare alternatives by their delay."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from jostle.tools.reports.series import estimate_mean
from jostle.tools.reports.tables import MAX_ROWS, Cell, ScoreTable, TableRow
from jostle.worlds.roads.measurement.approach_results import grade_delay

DELAY_KEY = "mean_delay_s"
_ABSENT = Cell("", "–")
_MAX_INCOMPLETE_FRACTION = 0.01  # of the trips that were due; more earns a warning

type _Entry = Mapping[str, Any]  # a row of a result's `junctions` or `approaches`, or the result


class Alternative(NamedTuple):
    """A scenario, with the result of its evaluation for each seed."""

    name: str
    results: Mapping[int, Mapping[str, Any]]


class _Location(NamedTuple):
    """A junction or an approach, which is one row of a table."""

    names: dict[str, None]  # its id in each alternative, without repeats
    edges: dict[str, None]
    entries: defaultdict[str, dict[int, _Entry]]  # by alternative and seed


class _Difference(NamedTuple):
    """The mean of the differences in delay between two alternatives, seed by seed."""

    mean_s: float
    low_s: float  # with `high_s`, its 95% interval; NaN with fewer than two seeds
    high_s: float

    @property
    def exceeds_noise(self) -> bool:
        """Whether the interval lies above 0."""
        return self.low_s > 0

    @property
    def has_interval(self) -> bool:
        """Whether there were enough seeds to estimate the noise."""
        return self.low_s <= self.high_s

    def format_text(self) -> str:
        """Return the difference, with its interval if it has one."""
        interval = f" (95%: {self.low_s:+.1f} to {self.high_s:+.1f})" * self.has_interval
        return f"{self.mean_s:+.1f} s{interval}".replace("-", "−")


def build_junction_tables(alternatives: Sequence[Alternative]) -> list[ScoreTable]:
    """Return tables of the junctions and the approaches, worst first, or none if there are none.

    Several alternatives get a column each. Approaches are matched by their edge's id, and junctions
    by their id or by an approach that they share.
    """
    tables = []
    for heading, locations in zip(
        ("Junction", "Approach"), _match_locations(alternatives), strict=True
    ):
        locations.sort(key=lambda item: -max(map(_compute_mean_delay_s, item.entries.values())))
        if len(alternatives) == 1:
            headings = ["Control", "Vehicles an hour", "Mean delay, s", "95% queue, m"]
            build_cells = _build_single_cells
        else:
            headings = [*(alternative.name for alternative in alternatives), "Least delay"]
            build_cells = _build_comparison_cells
        rows = [
            TableRow(
                " / ".join(location.names),
                build_cells(location, alternatives),
                note=_describe_junctions(location) if heading == "Approach" else "",
                paths=tuple(location.edges),
            )
            for location in locations[:MAX_ROWS]
        ]
        if rows:
            omitted_count = len(locations) - len(rows)
            tables.append(ScoreTable(heading, headings, rows, omitted_count=omitted_count))
    return tables


def build_verdict(alternatives: Sequence[Alternative]) -> dict[str, Any]:
    """Return the `text` that says which of several alternatives has least delay, and `warnings`."""
    results = {alternative.name: alternative.results for alternative in alternatives}
    best_name, differences = _compare_with_best(results)
    best_delay_s = _compute_mean_delay_s(results[best_name])
    sentences = [f"The mean delay of a trip is least with {best_name}: {best_delay_s:.1f} s."]
    for name, difference in differences.items():
        judgement = "exceeds the noise" if difference.exceeds_noise else "is within the noise"
        if not difference.has_interval:
            judgement = "cannot be told from noise without two seeds in common"
        sentences.append(
            f"With {name} it differs by {difference.format_text()}, which {judgement}."
        )
    warnings = []
    digests = defaultdict[int, set[object]](set)
    for name, results_by_seed in results.items():
        for seed, result in results_by_seed.items():
            digests[seed].add(result.get("demand_digest"))
        incomplete_count, due_count = (
            sum(result.get(key, 0) for result in results_by_seed.values() for key in keys)
            for keys in (("crashed", "lost", "removed"), ("trips_due",))
        )
        if incomplete_count > _MAX_INCOMPLETE_FRACTION * due_count:
            warnings.append(
                f"In {name}, {incomplete_count:,} of {due_count:,} trips crashed, left the road or "
                "were removed as stuck. Their delay ends there, so it is understated."
            )
    if any(len(values) > 1 for values in digests.values()):
        warnings.append(
            "The demand is not the same in all alternatives: with one seed, their trips differ in "
            "number, time, type, or first or last edge."
        )
    return {"text": " ".join(sentences), "warnings": warnings}


def _match_locations(
    alternatives: Iterable[Alternative],
) -> tuple[list[_Location], list[_Location]]:
    """Return the junctions and the approaches of all results."""
    junctions: list[_Location] = []
    junctions_by_key: dict[tuple[str, str], _Location] = {}
    approaches = defaultdict[str, _Location](lambda: _Location({}, {}, defaultdict(dict)))
    for name, results in alternatives:
        for seed, result in results.items():
            entries_by_node = defaultdict[str, list[_Entry]](list)
            for entry in result.get("approaches", ()):
                entries_by_node[entry["junction"]].append(entry)
                location = approaches[entry["edge"]]
                location.names[entry["edge"]] = location.edges[entry["edge"]] = None
                location.entries[name][seed] = entry
            for entry in result.get("junctions", ()):
                members = [
                    item for node in entry["junction"].split() for item in entries_by_node[node]
                ]
                keys = [
                    ("junction", entry["junction"]),
                    *(("edge", item["edge"]) for item in members),
                ]
                matches = (junctions_by_key[key] for key in keys if key in junctions_by_key)
                # Where one alternative splits a junction in two, only the first part matches.
                location = next(
                    (match for match in matches if seed not in match.entries.get(name, ())),
                    _Location({}, {}, defaultdict(dict)),
                )
                junctions += [] if location.names else [location]
                junctions_by_key |= dict.fromkeys(keys, location)
                location.names[entry["junction"]] = None
                location.edges.update(dict.fromkeys(item["edge"] for item in members))
                location.entries[name][seed] = entry
    return junctions, list(approaches.values())


def _compute_mean(entries: Mapping[int, _Entry], key: str) -> float:
    return fmean(entry[key] for entry in entries.values())


def _compute_mean_delay_s(entries: Mapping[int, _Entry]) -> float:
    return _compute_mean(entries, DELAY_KEY)


def _compare_with_best(
    entries: Mapping[str, Mapping[int, _Entry]],
) -> tuple[str, dict[str, _Difference]]:
    """Return the alternative with the least mean delay, and each other's difference from it."""
    best_name, *other_names = sorted(entries, key=lambda name: _compute_mean_delay_s(entries[name]))
    best = entries[best_name]
    differences = {}
    for name in other_names:
        seeds = entries[name].keys() & best.keys()
        values_s = [entries[name][seed][DELAY_KEY] - best[seed][DELAY_KEY] for seed in seeds]
        unpaired_s = _compute_mean_delay_s(entries[name]) - _compute_mean_delay_s(best)
        estimate = estimate_mean(values_s or [unpaired_s], DELAY_KEY, is_difference=True)
        differences[name] = _Difference(*map(float, estimate))
    return best_name, differences


def _describe_junctions(approach: _Location) -> str:
    entries = (entry for by_seed in approach.entries.values() for entry in by_seed.values())
    return "to " + " / ".join(dict.fromkeys(entry["junction"] for entry in entries))


def _get_control(entries: Mapping[int, _Entry]) -> str:
    return str(next(iter(entries.values()))["control"])


def _build_delay_cell(entries: Mapping[int, _Entry], unit: str = "") -> Cell:
    delay_s = _compute_mean_delay_s(entries)
    level = grade_delay(delay_s, _get_control(entries) == "signal")
    return Cell(DELAY_KEY, f"{delay_s:,.1f}{unit}", level=level)


def _build_single_cells(location: _Location, alternatives: Sequence[Alternative]) -> list[Cell]:
    entries = location.entries[alternatives[0].name]
    flow_cell, queue_cell = (
        Cell(key, f"{_compute_mean(entries, key):,.0f}")
        for key in ("vehicles_per_hour", "queue_p95_m")
    )
    return [
        Cell("control", _get_control(entries)),
        flow_cell,
        _build_delay_cell(entries),
        queue_cell,
    ]


def _build_comparison_cells(location: _Location, alternatives: Sequence[Alternative]) -> list[Cell]:
    """Return a cell for each alternative, and one that names the best."""
    best_name, differences = _compare_with_best(location.entries)
    cells = []
    for name, _ in alternatives:
        if not (entries := location.entries.get(name)):
            cells.append(_ABSENT)
            continue
        flow, queue_m = (
            _compute_mean(entries, key) for key in ("vehicles_per_hour", "queue_p95_m")
        )
        notes = [f"{flow:,.0f} an hour · queue {queue_m:,.0f} m"]
        notes += [differences[name].format_text()] if name in differences else []
        cells.append(_build_delay_cell(entries, " s")._replace(notes=notes))
    close_names = [name for name, item in differences.items() if not item.exceeds_noise]
    note = f"within the noise of {', '.join(close_names)}" if close_names else "exceeds the noise"
    has_intervals = all(difference.has_interval for difference in differences.values())
    verdict = Cell("least_delay", best_name, [note] * has_intervals) if differences else _ABSENT
    return [*cells, verdict]

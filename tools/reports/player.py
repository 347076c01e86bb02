"""Serialise a page's traces for its JavaScript player."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import Any, NamedTuple

import numpy as np

from jostle.tools.rendering import palette
from jostle.tools.rendering.palette import LCF_BANDS, OUTCOMES, Colour, get_lcf_band, to_css
from jostle.tools.rendering.trace_index import TracedLife, TraceIndex
from jostle.tools.reports import downsampling, heatmaps
from jostle.tools.reports.cases import Case
from jostle.tools.reports.charts import COLOURS
from jostle.tools.reports.downsampling import SampleSelection
from jostle.tools.reports.encoding import encode_band_image, encode_columns, encode_json
from jostle.tools.reports.names import abbreviate_names
from jostle.tools.text_output import format_result
from jostle.worlds.arrays import Array
from jostle.worlds.common.display_labels import to_plural

QUANTA_PER_WIDTH = 100  # positions are quantised to this fraction of a body's width
_HIDDEN_INFO_KEYS = ("name", "body", "lcf_deg")


class _ColourMode(NamedTuple):
    """A way to colour each life."""

    name: str
    legend: list[tuple[str, str]]  # labels and CSS colours
    entries: list[list[int]]  # indices in `legend`, by case and then by life


def build_player_data(
    cases: Sequence[Case], selections: Sequence[SampleSelection]
) -> dict[str, Any]:
    """Return the JSON object that the scripts read as `playerData`.

    The episodes, geometries and incidents of all cases are concatenated, and share every legend.
    They are compressed separately, so that the page decodes only those that it shows.

    Args:
        cases: The page's traces.
        selections: The rows to include of each case.
    """
    indices = [case.content for case in cases]
    labels = indices[0].labels
    kind_counts = Counter(incident.kind for index in indices for incident in index.incidents)
    kind_indices = {kind: n for n, (kind, _) in enumerate(kind_counts.most_common())}
    outcomes = {life.outcome for index in indices for life in index.lives}
    colours = palette.assign_outcome_colours([*outcomes, *kind_counts], labels.incidents)
    colour_modes = _build_colour_modes(indices, colours)
    columns = list(map(_build_columns, indices, selections, strict=True))
    speed_edges = heatmaps.compute_band_edges([case_columns["speed"] for case_columns in columns])
    has_positions = any(index.has_positions for index in indices)
    maps = heatmaps.compute_heatmaps(indices) if has_positions else {}

    episodes: list[dict[str, Any]] = []
    incidents = []
    geometry_offsets = list(accumulate((len(index.geometries) for index in indices), initial=0))
    for case_index, index in enumerate(indices):
        incidents += _serialize_incidents(index, kind_indices, len(episodes))
        legend_indices = list(
            zip(*(mode.entries[case_index] for mode in colour_modes), strict=True)
        )
        case_episodes = _serialize_episodes(
            index, selections[case_index], columns[case_index], kind_indices, legend_indices
        )
        for episode in case_episodes:
            episode["caseIndex"] = case_index
            episode["geometryIndex"] += geometry_offsets[case_index]
        episodes += case_episodes

    special_colours = {
        "foreground": palette.FOREGROUND,
        "normal": OUTCOMES["arrived"],
        "closed": palette.CLOSED,
    }
    return {
        "labels": labels.model_dump(include={"agent", "tick_s", "unit", "actions", "linger_ticks"}),
        "hasPositions": has_positions,
        "hasMotion": any(selection.rows["distance"].any() for selection in selections),
        "hasDiscreteActions": indices[0].samples.has_discrete_actions,
        "leadTicks": downsampling.get_lead_ticks(indices[0]),
        "incidentViewWidths": downsampling.INCIDENT_VIEW_WIDTHS,
        "colours": dict(_to_css_legend(palette.SCENERY | special_colours)),
        "drawOrder": list(palette.SCENERY),
        "signals": _to_css_legend(palette.SIGNALS),
        "speeds": {
            "edges": speed_edges,
            "legend": _to_css_legend(heatmaps.build_legend(speed_edges, True)),
        },
        "colourModes": [{"name": name, "legend": legend} for name, legend, _ in colour_modes],
        "kinds": [
            {"noun": labels.get_noun(kind), "plural": to_plural(labels.get_noun(kind))}
            | {"colour": to_css(colours[kind])}
            for kind in kind_indices
        ],
        "cases": [
            {"name": case.name, "colour": case.colour, "approaches": _list_approaches(case.content)}
            for case in cases
        ],
        "levels": _to_css_legend(palette.LEVELS_OF_SERVICE),
        "incidents": encode_json(incidents),
        "geometries": [
            _serialize_geometry(index, n, maps.get((case_index, n), []))
            for case_index, index in enumerate(indices)
            for n in range(len(index.geometries))
        ],
        "episodes": episodes,
    }


def _list_approaches(index: TraceIndex) -> list[dict[str, Any]]:
    return [
        {
            "edge": row["edge"],
            "level": row["level_of_service"],
            "delayS": round(row["mean_delay_s"]),
        }
        for row in index.result.get("approaches", ())
    ]


def _build_columns(index: TraceIndex, selection: SampleSelection) -> dict[str, Array]:
    """Return the values that the player needs of each selected row, by column name."""
    rows = selection.rows
    speeds = rows["distance"] / np.maximum(rows["elapsed_ticks"], 1) / (index.labels.tick_s or 1)
    speeds = np.where(np.isnan(rows["reported_speed"]), speeds, rows["reported_speed"])
    columns = {"tick": rows["tick"], "x": rows["position"][:, 0], "y": rows["position"][:, 1]}
    columns |= {"heading": rows["heading"], "speed": speeds, "reward": rows["reward"]}
    for axis in range(index.samples.action_dims):
        columns[f"action{axis}"] = rows["action"][:, axis].astype(np.float32)
    return {name: _fill_forward(column) for name, column in columns.items()}


def _serialize_episodes(
    index: TraceIndex,
    selection: SampleSelection,
    columns: dict[str, Array],
    kind_indices: dict[str, int],
    legend_indices: Sequence[Sequence[int]],
) -> list[dict[str, Any]]:
    """Serialise one trace's episodes. `legend_indices` is by life and then colour mode."""
    position_quantum = index.geometries[0].body[1] / QUANTA_PER_WIDTH
    quanta = dict.fromkeys(columns, 1 if index.samples.has_discrete_actions else 0.01)
    quanta |= {"tick": 1, "x": position_quantum, "y": position_quantum, "heading": 0.005}
    quanta |= {
        "speed": _compute_quantum(columns["speed"], 3),
        "reward": _compute_quantum(columns["reward"], 4),
    }
    row_offsets = np.searchsorted(selection.rows["life"], np.arange(len(index.lives) + 1))
    serialized = []
    for episode in index.episodes:
        lives = [life for life in episode.lives if row_offsets[life] < row_offsets[life + 1]]
        row_indices = np.concatenate(
            [np.arange(row_offsets[n], row_offsets[n + 1]) for n in lives] or [row_offsets[:0]]
        )
        life_data = [
            _serialize_life(index, life, kind_indices)
            | {"legendIndices": legend_indices[life]}
            | {"rowCount": int(row_offsets[life + 1] - row_offsets[life])}
            for life in lives
        ]
        serialized.append(
            {
                "name": episode.name,
                "geometryIndex": episode.geometry_index,
                "startTimeS": index.start_time_s,
                "firstTick": index.lives[episode.lives[0]].first_tick,
                "lastTick": episode.last_tick,
                "isComplete": episode.index < selection.complete_episode_count,
                "closures": episode.closures,
                "encodedLives": encode_json({"lives": life_data, "signals": episode.signals}),
                "quanta": list(quanta.items()),
                "columns": encode_columns(
                    [columns[n][row_indices].astype(float) / quanta[n] for n in columns]
                ),
            }
        )
    return serialized


def _fill_forward(column: Array) -> Array:
    """Replace each non-finite value, such as a final row's action, with the previous finite one."""
    last_finite = np.maximum.accumulate(np.arange(len(column)) * np.isfinite(column))
    filled: Array = np.nan_to_num(column[last_finite], posinf=0, neginf=0)
    return filled


def _compute_quantum(values: Array, digits: int) -> float:
    """Return the power of ten that keeps `digits` significant digits of the largest value."""
    return float(10 ** (math.ceil(math.log10(float(abs(values).max()) or 1)) - digits))


def _to_css_legend(colours: dict[str, Colour]) -> list[tuple[str, str]]:
    return [(label, to_css(colour)) for label, colour in colours.items()]


def _build_colour_modes(
    indices: Sequence[TraceIndex], colours: dict[str | None, Colour]
) -> list[_ColourMode]:
    """Return the per-life colour modes: outcome, and LCF and group where they apply."""

    def build_mode(name: str, legend: dict[str, str], labels: list[list[str]]) -> _ColourMode:
        present = set[str]().union(*labels)
        entries = {label: n for n, label in enumerate(filter(present.__contains__, legend))}
        return _ColourMode(
            name,
            [(label, legend[label]) for label in entries],
            [[entries[label] for label in case_labels] for case_labels in labels],
        )

    def format_outcome(outcome: str | None) -> str:
        return indices[0].labels.get_noun(outcome) if outcome else "after the trace does"

    outcome_legend = {
        format_outcome(outcome): to_css(colour) for outcome, colour in colours.items()
    }
    outcomes = [[format_outcome(life.outcome) for life in index.lives] for index in indices]
    modes = [build_mode("how each will end", outcome_legend, outcomes)]
    lcfs = [[life.info.get("lcf_deg") for life in index.lives] for index in indices]
    if any(map(any, lcfs)):
        lcf_legend = dict(_to_css_legend(LCF_BANDS | {"none": OUTCOMES[None]}))
        bands = [["none" if x is None else get_lcf_band(x) for x in values] for values in lcfs]
        modes.append(build_mode("LCF", lcf_legend, bands))
    group_names = {name: None for index in indices for name in index.header.get("groups", {})}
    if len(group_names) > 1:
        group_legend = {"none": to_css(OUTCOMES[None])} | dict(zip(group_names, cycle(COLOURS)))
        modes.append(build_mode("group", group_legend, list(map(_list_groups, indices))))
    return modes


def _list_groups(index: TraceIndex) -> list[str]:
    """Return the name of each life's group."""
    groups = index.header.get("groups", {})
    group_by_seat = {seat: name for name, seats in groups.items() for seat in seats}
    return [group_by_seat.get(life.seat, "none") for life in index.lives]


def _get_name(life: TracedLife) -> str:
    return str(life.info.get("name", life.id))


def _serialize_life(
    index: TraceIndex, life_index: int, kind_indices: dict[str, int]
) -> dict[str, Any]:
    life = index.lives[life_index]
    info = {name: value for name, value in life.info.items() if name not in _HIDDEN_INFO_KEYS}
    return {
        "index": life_index,
        "name": f"{index.labels.agent} {_get_name(life)}",
        "body": life.info.get("body"),
        "lcf": life.info.get("lcf_deg"),
        "infoLines": [" ".join(line.split()) for line in format_result(info).splitlines()],
        "outcome": life.outcome and index.labels.get_noun(life.outcome),
        "failureKind": kind_indices.get(life.outcome or ""),
        "stays": life.stays,
    }


def _serialize_incidents(
    index: TraceIndex, kind_indices: dict[str, int], episode_offset: int
) -> list[dict[str, Any]]:
    names = [[_get_name(index.lives[n]) for n in incident.lives] for incident in index.incidents]
    short_names = abbreviate_names(name for incident_names in names for name in incident_names)
    agent = index.labels.agent
    return [
        {
            "kind": kind_indices[incident.kind],
            "episode": episode_offset + index.lives[incident.lives[0]].episode,
            "tick": incident.tick,
            "onsetTick": incident.tick - incident.elapsed_ticks,
            "position": np.nan_to_num(incident.position or [0, 0]).round(2).tolist(),
            "fatal": incident.fatal,
            "cause": incident.cause,
            "causePosition": incident.cause_position,
            "lives": incident.lives,
            "names": [f"{agent} {name}" for name in incident_names],
            "shortNames": [f"{agent} {short_names[name]}" for name in incident_names],
        }
        for incident, incident_names in zip(index.incidents, names, strict=True)
    ]


def _serialize_geometry(
    index: TraceIndex, geometry_index: int, maps: list[heatmaps.Heatmap]
) -> str:
    geometry = index.geometries[geometry_index]
    low, high = index.compute_bounds(geometry_index)
    return encode_json(
        {
            "box": [*low.tolist(), *high.tolist()],
            "areas": {
                kind: shapes.reshape(-1, 8).tolist() for kind, shapes in geometry.areas.items()
            },
            "lines": {
                kind: shapes.reshape(-1, 4).tolist() for kind, shapes in geometry.lines.items()
            },
            "closableAreas": [
                (name, shapes.reshape(-1, 8).tolist())
                for name, shapes in geometry.closable_areas.items()
            ],
            "paths": [(name, points.tolist()) for name, points in geometry.paths.items()],
            "signals": geometry.signals.reshape(-1, 4).tolist(),
            "body": geometry.body,
            "yDown": geometry.y_down,
            "views": list(geometry.views.items()),
            "labels": list(geometry.labels.items()),
            "heatmaps": [
                {"name": name, "caption": caption, "legend": _to_css_legend(legend), "box": box}
                | {"dataUrl": encode_band_image(bands, list(legend.values()))}
                for name, caption, legend, bands, box in maps
            ],
        }
    )

"""Evacuation metrics: egress and clearance times, exit flows, congestion and trapped people."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.output.protocol import BuildingView
from jostle.worlds.metrics import Scores
from jostle.worlds.protocol import Ledger, Status

# A cell is reported if it is over the density limit for more than this fraction of the evacuation.
MIN_CONGESTED_FRACTION = 0.1
_CLUSTER_STEPS = 2  # congested cells within this many steps form one region


class BuildingMetrics(Scores):
    """Accumulates the results of one episode for each replica.

    Times and counts of people are means over episodes.
    """

    selection_metric = "-egress_s"
    titles: Mapping[str, str] = {
        "egress_s": "Egress time (s)",
        "egress_p95_s": "Its 95th percentile (s)",
        "failures": "People left inside",
        "trapped": "Of those, trapped",
    }
    sentences = ("An evacuation took {egress_s} s on average.",)
    table_titles: Mapping[str, str] = {
        "storeys": "Storeys",
        "exits": "Exits",
        "trapped_at": "Trapped",
    }
    figure_titles: Mapping[str, str] = {
        "success_rate": "Left in time",
        "life_return": "Return of a life",
        "life_steps": "Decisions in a life",
    }

    def __init__(self, world: BuildingView) -> None:
        self.layout = world.layout
        self._occupants = world.occupants
        self._first_replica = world.setup.first_replica
        shape = world.setup.replicas, world.spec.seats
        self._exited_at = np.zeros(shape)
        self._last_node = np.zeros(shape, np.int32)
        self._start_node = np.zeros(shape, np.int32)
        self._is_trapped = np.zeros(shape, np.bool_)
        self._cleared_at = np.zeros((world.setup.replicas, len(world.layout.sections)))
        self._ended_at = np.zeros(world.setup.replicas)
        self.congested_s, self.queued_s = np.zeros((2, world.layout.graph.cell_count))
        self._finished_count = self._decision_count = self._crash_count = 0

    @property
    def progress(self) -> float:
        """The fraction of lives that have ended."""
        return self._finished_count / self._exited_at.size

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Accumulate a fragment's rows, and the records of the episodes that ended in it."""
        finished_count = int(np.count_nonzero(ledger.status > Status.ACTING))
        self._finished_count += finished_count
        self._decision_count += len(ledger.status) - finished_count
        self._crash_count += int(np.count_nonzero(ledger.reward < -1))
        if "replica" in records:
            episode = records["replica"] - self._first_replica
            self._exited_at[episode] = records["exited_at"]
            self._last_node[episode] = records["last_node"]
            self._start_node[episode] = records["start_node"]
            self._is_trapped[episode] = records["is_trapped"]
            self._cleared_at[episode] = records["cleared_at"]
            self._ended_at[episode] = records["ended_at"]
            for name, totals in (("congested_s", self.congested_s), ("queued_s", self.queued_s)):
                mean_s = records[name].astype(float) / len(self._ended_at)
                np.add.at(totals, records["queued_cell"], mean_s)

    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        """Return the keys of `eval --json`. `reports` holds each agent's own counters."""
        exit_indices = self.layout.graph.exit_index[self._last_node]
        times = [episode["egress_s"] for episode in self.get_episode_rows()]
        all_emptied = None not in times
        random_actions = sum(int(np.sum(report.get("random_actions", 0))) for report in reports)
        sections = self.layout.sections
        return {
            "egress_s": _round_metric(np.mean(times)) if all_emptied else None,
            "egress_p95_s": _round_metric(np.quantile(times, 0.95, method="higher"))
            if all_emptied
            else None,
            "failures": float((exit_indices == NONE).sum(axis=1).mean()),
            "trapped": float(self._is_trapped.sum(axis=1).mean()),
            "storeys": self._summarize_storeys(),
            "exits": [
                self._summarize_exit(index, exit_indices) for index in range(len(self.layout.exits))
            ],
            "congestion": self._summarize_congestion(),
            "trapped_at": self._summarize_trapped(),
            "by_group": self._summarize_groups(exit_indices)
            if len(self._occupants.group_names) > 1
            else [],
            "sheet": [
                {
                    "name": section.name,
                    "shift_x": float(section.shift[0]),
                    "shift_y": float(section.shift[1]),
                }
                for section in (sections if len(sections) > 1 else [])
            ],
            "origin": self.layout.origin.tolist() if self.layout.origin.any() else [],
            "crashes": self._crash_count,
            "random_action_rate": random_actions / max(self._decision_count, 1),
        }

    def get_episode_rows(self) -> list[dict[str, Any]]:
        """Return a row for each episode, with its egress time and the count at each exit.

        `egress_s` is None if anybody was still inside at the end, trapped or not.
        """
        rows = []
        names = [f"exit {door.name}" for door in self.layout.exits]
        for exited_at, node, trapped in zip(
            self._exited_at,
            self._last_node,
            self._is_trapped.sum(axis=1).tolist(),
            strict=True,
        ):
            exit_indices = self.layout.graph.exit_index[node]
            failures, *people = np.bincount(exit_indices + 1, minlength=len(names) + 1).tolist()
            egress_s = None if failures else _round_metric(exited_at.max())
            row = {"egress_s": egress_s, "failures": failures, "trapped": trapped}
            rows.append(row | dict(zip(names, people, strict=True)))
        return rows

    def _summarize_congestion(self) -> list[dict[str, Any]]:
        """Return each congested region, located at its worst cell, by decreasing duration."""
        graph = self.layout.graph
        seconds = self.congested_s
        cells = np.flatnonzero(seconds > MIN_CONGESTED_FRACTION * self._ended_at.mean())
        regions = [
            self._locate_cell(cluster[seconds[cluster].argmax()])
            | {
                "area_m2": _round_metric(graph.area[cluster].sum()),
                "for_s": _round_metric(seconds[cluster].max()),
            }
            for cluster in self.layout.cluster_cells(cells, _CLUSTER_STEPS)
        ]
        return sorted(regions, key=lambda region: -region["for_s"])

    def _summarize_storeys(self) -> list[dict[str, Any]]:
        """Return how many start on each storey, and when the last occupant left it.

        A storey has no time if anybody remained on it, or was still under way and could enter it.
        """
        start_section = self.layout.graph.section[self._start_node]
        last_section = self.layout.graph.section[self._last_node]
        is_unfinished = ((last_section != NONE) & ~self._is_trapped).any()
        return [
            {
                "name": name,
                "people": float((start_section == storey).sum(axis=1).mean()),
                "clear_s": None
                if is_unfinished or (last_section == storey).any()
                else _round_metric(self._cleared_at[:, storey].mean()),
            }
            for storey, name in enumerate(self.layout.storey_names)
        ]

    def _summarize_trapped(self) -> list[dict[str, Any]]:
        """Return the mean number trapped for each group and section, with the location of one."""
        _, seat = np.nonzero(self._is_trapped)
        cell = self._last_node[self._is_trapped]
        group = self._occupants.data.group[seat]
        section = self.layout.graph.section[cell]
        _, first, people = np.unique(
            [group, section], axis=1, return_index=True, return_counts=True
        )
        return [
            {"group": self._occupants.group_names[group[index]], "people": count}
            | self._locate_cell(cell[index])
            for index, count in zip(first, (people / len(self._ended_at)).tolist(), strict=True)
        ]

    def _locate_cell(self, cell: int) -> dict[str, Any]:
        section = self.layout.get_section(cell)
        x, y = self.layout.graph.position[cell] - section.shift
        return {"on": section.name, "x": _round_metric(x), "y": _round_metric(y)}

    def _summarize_exit(self, index: int, exit_indices: Ints) -> dict[str, Any]:
        door = self.layout.exits[index]
        used = exit_indices == index
        spans = [
            _measure_steady_flow(times[mask])
            for times, mask in zip(self._exited_at, used, strict=True)
        ]
        people, seconds = np.sum(spans, axis=0)
        return {
            "name": door.name,
            "on": self.layout.storey_names[door.storey],
            "x": _round_metric(door.opening.shape.centroid.x),
            "y": _round_metric(door.opening.shape.centroid.y),
            "width_m": door.opening.width,
            "people": float(used.sum(axis=1).mean()),
            "flow_per_s": round(float(people / seconds), 3) if seconds else 0.0,
            "last_s": _round_metric(np.where(used, self._exited_at, 0).max(axis=1).mean()),
        }

    def _summarize_groups(self, exit_indices: Ints) -> list[dict[str, Any]]:
        summaries = []
        for index, name in enumerate(self._occupants.group_names):
            in_group = self._occupants.data.group == index
            exited_at = self._exited_at[:, in_group]
            used = exit_indices[:, in_group]
            all_exited = exited_at.size and (used != NONE).all()
            summaries.append(
                {
                    "name": name,
                    "people": int(in_group.sum()),
                    "mean_s": _round_metric(exited_at.mean()) if all_exited else None,
                    "last_s": _round_metric(exited_at.max(axis=1).mean()) if all_exited else None,
                    "exits": [
                        self.layout.exits[exit_index].name
                        for exit_index in np.unique(used[used != NONE])
                    ],
                }
            )
        return summaries


def _measure_steady_flow(times: Floats) -> tuple[int, float]:
    """Return the crossings and the seconds between the 10th and 90th percentiles of `times`."""
    if len(times) < 2:
        return 0, 0.0
    trim_count = len(times) // 10
    middle = np.sort(times)[trim_count : len(times) - trim_count]
    return len(middle) - 1, middle[-1] - middle[0]


def _round_metric(value: Any) -> float:
    return round(float(value), 2) + 0.0  # adding 0.0 normalizes −0.0

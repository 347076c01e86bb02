"""Build each step's annotations for traces and reports: signal states, phases and queues."""

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Annotations, Rows, Status
from jostle.worlds.roads.annotations import DISPLAY_SIGNALS
from jostle.worlds.signals.control.observation_layout import OBSERVATION
from jostle.worlds.signals.scenario import SignalScenario


def build_annotations(
    scenario: SignalScenario, lights: Array, now_s: int, rows: Rows
) -> Annotations:
    """Return the annotations of one replica's latest step.

    Args:
        lights: The replica's `LIGHT` records.
        now_s: The time since its episode's start.
        rows: The rows of that replica only.
    """
    tables = scenario.control_tables
    signals = tables.signals
    is_yellow = now_s < lights["green_start_s"]
    previous_phases = np.where(is_yellow, lights["previous_phase"], lights["phase"])
    transitions = previous_phases * signals["phase_count"] + lights["phase"]
    link_counts = signals["end_link"] - signals["first_link"]
    first_states = signals["first_state"] + transitions * link_counts - signals["first_link"]
    states = tables.states[np.repeat(first_states, link_counts) + np.arange(len(tables.links))]

    names = [signal.name for signal in scenario.signals]
    phases = np.where(is_yellow, "yellow", np.strings.add("green ", lights["phase"].astype(str)))
    queues = np.zeros(len(names))
    queues[rows.seat] = rows.observation.view(OBSERVATION)["junction"]["halted"][:, 0] ** 2
    new_rows = rows.select(rows.status == Status.NEW)
    return Annotations(
        facts=[
            (life, {"name": names[seat]})
            for life, seat in zip(new_rows.life.tolist(), new_rows.seat.tolist(), strict=True)
        ],
        signals=DISPLAY_SIGNALS[states[np.argsort(tables.links["lane"])]],
        series={
            "Queue, vehicles": dict(zip(names, queues.round().tolist(), strict=True)),
            "Phase": dict(zip(names, phases.tolist(), strict=True)),
        },
    )

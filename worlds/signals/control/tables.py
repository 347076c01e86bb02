"""The static tables and the state of signal control, as kernels read them."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Arrays, Floats, Ints, build_record_dtype
from jostle.worlds.signals.control.observation_layout import (
    CANDIDATE_COUNT,
    OBSERVATION,
    PROFILE_SIZE,
)

DECISION_S = 2  # the interval between decisions; traffic moves in steps of 1 s

SIGNAL = build_record_dtype(
    phase_count=i32,
    first_link=i32,  # in the `CONTROLLED_LINK` table
    end_link=i32,
    first_approach=i32,  # in the `DETECTOR` table
    end_approach=i32,
    first_state=i32,  # in `ControlTables.states`
    first_service=i32,  # in `ControlTables.services`
    first_plan_entry=i32,
    overdue_s=i32,  # a wait at a red light after which the timing rules choose the phase
    cycle_s=float,  # of the file's plan
    offset_s=float,
)
CONTROLLED_LINK = build_record_dtype(
    lane=i32,  # the link's index in `Network.lanes`
    approach=i32,  # the detector of the lane that it leaves
    exit=i32,  # the detector of the lane that it enters
    length_m=f32,
    share=f32,  # the assumed fraction of its approach's vehicles that take it
    is_served=np.bool_,  # some phase gives it a green
)
PLAN_ENTRY = build_record_dtype(end_s=float, phase=i32)
DETECTOR = build_record_dtype(length_m=f32, first_feeder=i32, end_feeder=i32)
# A controlled link that leads to an approach.
FEEDER = build_record_dtype(link=i32, weight=f32)
# A lane's part in a detector. A vehicle at position p is at the distance `offset_m + direction * p`
# from the junction.
COVERAGE = build_record_dtype(detector=i32, weight=f32, offset_m=f32, direction=f32)
SENSED_LANE = build_record_dtype(
    first_coverage=i32,
    end_coverage=i32,
    link=i32,  # its row in the `CONTROLLED_LINK` table, or NONE
    owner=i32,  # the signal whose reward counts the time lost here, or NONE
)
# What one phase does for one approach, as fractions of the approach's vehicles.
SERVICE = build_record_dtype(served=f32, permissive=f32)

# The state of one signal. Times are in seconds from the episode's start.
LIGHT = build_record_dtype(
    phase=i32,
    previous_phase=i32,
    green_start_s=i32,  # until this time, it shows the transition from `previous_phase`
    fallback_phase=i32,  # the plan's phase while a vehicle is starved, or else NONE
    candidates=(i32, CANDIDATE_COUNT),  # the phase that each action selects
)
# What one detector senses, as weighted numbers of vehicles.
READING = build_record_dtype(
    halted=f32,
    halted_within_30m=f32,
    halted_at_stop_line=f32,
    moving_within_35m=f32,
    moving_35_to_60m=f32,
    moving_beyond_60m=f32,
    speed_sum=f32,  # of the moving vehicles within 35 m
    profile=(f32, PROFILE_SIZE),  # an approach's arrival profile
)
# What is sensed on one controlled link, inside the junction.
LINK_READING = build_record_dtype(
    halted=f32,
    crossed=f32,  # in this step: the distance that vehicles drove on it, over its length
    share=f32,  # the measured fraction of its approach's vehicles that take it
    released=f32,  # its part of its approach's demand if its phase is green, or else 0
)


class ControlTables(NamedTuple):
    """The signals and detectors of one network, and the timing rules."""

    signals: Array  # `SIGNAL`
    links: Array  # `CONTROLLED_LINK`
    states: Ints  # for each signal, `SignalState` values of shape [from phase, to phase, links]
    services: Array  # for each signal, `SERVICE` records of shape [phases, approaches]
    plan: Array  # `PLAN_ENTRY`
    detectors: Array  # `DETECTOR`: all approaches, and then all exits
    lanes: Array  # `SENSED_LANE`, in the order of `Network.lanes`
    coverage: Array  # `COVERAGE`
    feeders: Array  # `FEEDER`
    min_green_s: int
    yellow_s: int
    max_standstill_s: int  # at a stop line, after which a signal falls back to its plan


class ControlState(NamedTuple):
    """The state of signal control. The first axis is the replica, except in the scratch arrays."""

    lights: Array  # `LIGHT`, by signal
    red_waits_s: Ints  # by controlled link: how long a vehicle has waited at its red light
    stalls_s: Ints  # by detector: how long its first vehicle has stood at a green light
    standstills_s: Ints  # by detector: how long its first vehicle has stood, at any light
    crossing_counts: Floats  # by controlled link: the vehicles that took it, decaying with age
    losses_s: Floats  # by signal: the time that its vehicles lost in the last step
    observations: Array  # output: `OBSERVATION`, by signal
    readings: Array  # scratch: `READING`, by detector
    link_readings: Array  # scratch: `LINK_READING`, by controlled link
    demands: Floats  # scratch, by phase

    def get_persistent_arrays(self) -> Arrays:
        """Return the arrays that carry over from step to step, which a checkpoint must hold."""
        names = ("lights", "red_waits_s", "stalls_s", "standstills_s", "crossing_counts")
        return {name: getattr(self, name) for name in names}


def create_control_state(
    tables: ControlTables, observations: Floats, losses_s: Floats
) -> ControlState:
    """Allocate the state of several replicas.

    Args:
        observations: The output buffer, of shape [replicas, signals, observation size].
        losses_s: The output buffer, of shape [replicas, signals].
    """
    replica_count = len(observations)
    return ControlState(
        lights=np.zeros((replica_count, len(tables.signals)), LIGHT),
        red_waits_s=np.zeros((replica_count, len(tables.links)), i32),
        stalls_s=np.zeros((replica_count, len(tables.detectors)), i32),
        standstills_s=np.zeros((replica_count, len(tables.detectors)), i32),
        crossing_counts=np.zeros((replica_count, len(tables.links)), f32),
        losses_s=losses_s,
        observations=observations.view(OBSERVATION)[..., 0],
        readings=np.zeros(len(tables.detectors), READING),
        link_readings=np.zeros(len(tables.links), LINK_READING),
        demands=np.zeros(tables.signals["phase_count"].max(), f32),
    )

"""The `WorldKind` and evaluation metrics of the worlds that play MetaDrive's scenes."""

from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays
from jostle.worlds.driving.constants import HORIZON_STEPS, STEP_S, WRECK_STEPS
from jostle.worlds.driving.jerk import SEAT_MOTION, accumulate_jerk, compute_rms_jerk
from jostle.worlds.kinds import WorldKind
from jostle.worlds.metrics import OutcomeScores
from jostle.worlds.protocol import Ledger, Outcome, World

# The training-only options of both worlds: a population may be trained in one and evaluated in the
# other.
_TRAINING_OPTIONS = (
    *("aids", "stall_steps", "training_maps", "episode_steps", "staggered_starts", "even_reward"),
    *("least_agent_share", "collision_margin_m", "heading_noise_rad", "yaw_rate_noise_rad_s"),
    *("guidance", "turning_reward", "passable_maps"),
)


class DrivingScores(OutcomeScores):
    """Outcome metrics plus the efficiency and safety metrics of the CoPO paper.

    Efficiency is (arrivals − failures) / horizon, and safety is the negated number of failures per
    episode.
    """

    selection_metric = "efficiency"  # the success rate alone would favour very slow driving

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._motions = np.zeros(self.returns.shape, SEAT_MOTION)

    def add(self, ledger: Ledger, records: Arrays) -> None:
        super().add(ledger, records)
        accumulate_jerk(self._motions, ledger)

    def compute_episode_results(self, episodes: list[int]) -> dict[str, Any]:
        """Return the results of `episodes` alone."""
        jerk_rms = compute_rms_jerk(self._motions[episodes])
        return super().compute_episode_results(episodes) | {"jerk_rms": jerk_rms}

    def compute_seat_results(self, seats: list[int]) -> dict[str, Any]:
        """Return the outcome metrics of the cars in `seats`, with efficiency, safety and jerk."""
        mean_outcome_counts = self.outcome_counts[:, seats].sum(axis=1).mean(axis=0).tolist()
        failure_count = (
            mean_outcome_counts[Outcome.CRASHED] + mean_outcome_counts[Outcome.OUT_OF_ROAD]
        )
        efficiency = (mean_outcome_counts[Outcome.ARRIVED] - failure_count) / HORIZON_STEPS
        return super().compute_seat_results(seats) | {
            "efficiency": efficiency,
            "safety": 0 - failure_count,
            "jerk_rms": compute_rms_jerk(self._motions[:, seats]),
        }


def build_driving_kind(example: str) -> WorldKind:
    """Build a driving world's metadata. `example` is the world name that help texts show."""
    return WorldKind(
        example,
        DrivingScores,
        baselines={"follower": "jostle.agents.scripted.idm_metadrive:IdmAgent"},
        training_options=_TRAINING_OPTIONS,
        reads_files=False,
        max_respawn_count=HORIZON_STEPS,  # at most one car appears in a step
        invariants="jostle.worlds.testing.driving_invariants:check_invariants",
        agent="car",
        tick_s=STEP_S,
        linger_ticks=WRECK_STEPS,
        unit="m",
        incidents={"crashed": "crash", "out_of_road": "departure from the road"},
        actions=("steering", "throttle"),
        exhibits=("speed", "delay", "travel_times"),
    )

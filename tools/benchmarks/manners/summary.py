"""Run all of the measurements of `jostle bench manners`.

`python -m jostle.tools.benchmarks.manners.summary POPULATION [SEED]` measures another population.
"""

import json
import sys

from jostle.tools.benchmarks.manners.following import measure_following
from jostle.tools.benchmarks.manners.gap_acceptance import measure_gap_acceptance
from jostle.tools.benchmarks.manners.merging import measure_lane_entry, measure_ramp_flow
from jostle.tools.benchmarks.manners.queues import (
    measure_busy_town,
    measure_junction_blocking,
    measure_saturation_flow,
    measure_yielding,
)
from jostle.tools.benchmarks.manners.waves import (
    measure_breakdown,
    measure_motorway_flow,
    measure_ring,
)

_MEASUREMENTS = (
    measure_saturation_flow,
    measure_yielding,
    measure_junction_blocking,
    measure_busy_town,
    measure_gap_acceptance,
    measure_lane_entry,
    measure_ramp_flow,
    measure_motorway_flow,
    measure_breakdown,
    measure_ring,
    measure_following,
)


def measure_manners(population: str = "city", seed: int = 0) -> dict[str, float]:
    """Measure capacities, merging, waves and car following on small generated networks."""
    return {
        name: float(value)
        for measure in _MEASUREMENTS
        for name, value in measure(population, seed=seed).items()
    }


if __name__ == "__main__":
    print(json.dumps(measure_manners(sys.argv[1], *map(int, sys.argv[2:]))))

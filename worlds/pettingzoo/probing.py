"""Detect by experiment whether an environment is seeded and its instances are independent."""

from collections.abc import Callable
from contextlib import closing
from enum import Enum, auto
from itertools import islice

from jostle.worlds.common.normalization import iter_random_steps
from jostle.worlds.protocol import Rows, World

PROBE_STEP_COUNT = 30


class EnvIsolation(Enum):
    """Whether instances of an environment can run in one process."""

    INDEPENDENT = auto()
    SHARES_STATE = auto()  # instances affect each other, as libsumo's do
    IGNORES_SEED = auto()  # runs are not repeatable, so independence cannot be tested


def detect_isolation(open_replica: Callable[[int], World]) -> EnvIsolation:
    """Run one replica twice alone and once interleaved with another, and compare its rows.

    Args:
        open_replica: Builds a training world with the single replica of the given id.
    """
    try:
        with closing(open_replica(0)) as world:
            first_run, second_run = (
                list(islice(iter_random_steps(world), PROBE_STEP_COUNT)) for _ in range(2)
            )
        if not _is_identical(first_run, second_run):
            return EnvIsolation.IGNORES_SEED
        with closing(open_replica(0)) as world, closing(open_replica(1)) as other:
            step_pairs = zip(iter_random_steps(world), iter_random_steps(other), strict=True)
            interleaved_run = [rows for rows, _ in islice(step_pairs, PROBE_STEP_COUNT)]
    except Exception:  # if it also fails alone, the world process will report that as a fault
        return EnvIsolation.SHARES_STATE
    return (
        EnvIsolation.INDEPENDENT
        if _is_identical(first_run, interleaved_run)
        else EnvIsolation.SHARES_STATE
    )


def _is_identical(expected: list[Rows], actual: list[Rows]) -> bool:
    return all(
        expected_column.tobytes() == actual_column.tobytes()
        for pair in zip(expected, actual, strict=True)
        for expected_column, actual_column in zip(*pair, strict=True)
    )

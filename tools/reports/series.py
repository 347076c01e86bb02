"""Chart series, and their means and confidence intervals over seeds."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from jostle.worlds.arrays import Floats

# Metrics that can be negative even if no seed's value is.
_SIGNED_METRIC = re.compile(r"return|reward|efficiency|entropy|explained_variance|lcf_mean|_loss$")


class Estimate(NamedTuple):
    """A mean and its 95% interval. `low` and `high` are NaN where there is no interval."""

    mean: Floats
    low: Floats
    high: Floats


class Series(NamedTuple):
    """One line of a chart."""

    label: str
    x: list[Any]  # numbers, or category names
    y: Estimate
    seeds: Sequence[Floats] = ()  # the per-seed values at each x


def is_rate(metric: str) -> bool:
    """Return whether `metric` is a fraction from 0 to 1, which is shown as a percentage."""
    return metric.endswith("_rate")


def estimate_mean(values: ArrayLike, metric: str, is_difference: bool = False) -> Estimate:
    """Return the mean over seeds, with its 95% Student's t interval.

    Args:
        values: [seeds] or [seeds, points]. NaN and None are treated as missing.
        metric: The values' key. The interval is clipped to the values that it can take.
        is_difference: Whether `values` are differences of that metric, which may be negative.
    """
    samples = np.asarray(values, np.float64)
    seed_count = np.isfinite(samples).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(samples, axis=0) / seed_count
        degrees_of_freedom = np.maximum(seed_count - 1, 0)
        standard_error = np.sqrt(
            np.nansum((samples - mean) ** 2, axis=0) / degrees_of_freedom / seed_count
        )
    half_width = stdtrit(degrees_of_freedom, 0.975) * standard_error
    is_signed = is_difference or _SIGNED_METRIC.search(metric) or (samples < 0).any()
    return Estimate(
        mean,
        np.maximum(mean - half_width, -np.inf if is_signed else 0),
        np.minimum(mean + half_width, 1 if is_rate(metric) else np.inf),
    )

"""The schema of a distribution of walking speeds or pre-movement times."""

import math
from statistics import NormalDist
from typing import Literal, Self

from pydantic import Field, model_validator

from jostle.worlds.building.io.fields import ScenarioTable

type Family = Literal["normal", "lognormal", "uniform"]

# The default bounds, in standard deviations of the value and of its logarithm.
_NORMAL_BOUND_SD = 2.5
_LOGNORMAL_BOUND_SD = 4.0
_STANDARD_NORMAL = NormalDist()
_P99_SD = _STANDARD_NORMAL.inv_cdf(0.99)


class DistributionSpec(ScenarioTable):
    """A normal, log-normal or uniform distribution. A plain number is accepted as a constant."""

    distribution: Family | None = None
    """The family. By default it is `normal` if `mean` is given, and otherwise `uniform`."""
    mean: float | None = None
    """The mean of a normal or log-normal distribution, before truncation."""
    sd: float = Field(0.0, ge=0)
    """The standard deviation of a normal or log-normal distribution, before truncation."""
    p1: float | None = Field(None, gt=0)
    """The 1st percentile of a log-normal distribution, as an alternative to `mean` and `sd`."""
    p99: float | None = Field(None, gt=0)
    """The 99th percentile of a log-normal distribution."""
    min: float | None = None
    """The lower bound. For a normal, the default is `mean` − 2.5 `sd`, but not below 0."""
    max: float | None = None
    """The upper bound. For a normal, the default is `mean` + 2.5 `sd`."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: object) -> object:
        return {"mean": value} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        has_moments = self.mean is not None or self.sd > 0
        has_percentiles = self.p1 is not None or self.p99 is not None
        if self.family == "lognormal":
            by_moments = (self.mean or 0) > 0 and self.sd > 0 and not has_percentiles
            by_percentiles = 0 < (self.p1 or 0) < (self.p99 or 0) and not has_moments
            if not (by_moments or by_percentiles):
                raise ValueError("give a lognormal either p1 below p99, or a positive mean and sd")
        elif has_percentiles:
            raise ValueError('p1 and p99 need distribution = "lognormal"')
        elif self.family == "normal":
            if self.mean is None:
                raise ValueError("give a normal distribution its mean and sd")
        elif has_moments or self.min is None or self.max is None:
            raise ValueError("give a number, or mean and sd, or min and max")
        low, high = self.bounds
        if not low <= (low if self.mean is None else self.mean) <= high:
            raise ValueError("min, mean and max are out of order")
        return self

    @property
    def family(self) -> Family:
        """The value of `distribution`, with its default applied."""
        return self.distribution or ("uniform" if self.mean is None else "normal")

    @property
    def log_parameters(self) -> tuple[float, float]:
        """The mean and the standard deviation of a log-normal value's logarithm."""
        if self.mean is None:
            assert self.p1 is not None
            assert self.p99 is not None
            low, high = map(math.log, (self.p1, self.p99))
            return (low + high) / 2, (high - low) / (2 * _P99_SD)
        variance = 2 * math.log(math.hypot(1, self.sd / self.mean))
        return math.log(self.mean) - variance / 2, math.sqrt(variance)

    @property
    def bounds(self) -> tuple[float, float]:
        """The smallest and largest value that can be sampled."""
        if self.family == "lognormal":
            log_mean, log_sd = self.log_parameters
            low = math.exp(log_mean - _LOGNORMAL_BOUND_SD * log_sd)
            high = math.exp(min(log_mean + _LOGNORMAL_BOUND_SD * log_sd, 100))
        else:
            low = max((self.mean or 0.0) - _NORMAL_BOUND_SD * self.sd, 0.0)
            high = (self.mean or 0.0) + _NORMAL_BOUND_SD * self.sd
        return low if self.min is None else self.min, high if self.max is None else self.max

    def compute_truncation(self) -> tuple[float, float]:
        """Return the probability of a value within `bounds`, and the mean of those values.

        The distribution must be log-normal, or normal with a positive `sd`.
        """
        low, high = self.bounds
        if self.family == "lognormal":
            location, scale = self.log_parameters
            start, stop = ((math.log(max(x, 1e-9)) - location) / scale for x in (low, high))
            weighted = _STANDARD_NORMAL.cdf(stop - scale) - _STANDARD_NORMAL.cdf(start - scale)
            moment = math.exp(location + scale**2 / 2) * weighted
            location = 0.0
        else:
            location = self.mean or 0.0
            start, stop = ((x - location) / self.sd for x in (low, high))
            moment = self.sd * (_STANDARD_NORMAL.pdf(start) - _STANDARD_NORMAL.pdf(stop))
        probability = _STANDARD_NORMAL.cdf(stop) - _STANDARD_NORMAL.cdf(start)
        return probability, location + moment / probability if probability else low

"""Compute the departure times of SUMO's flows, and the effect of its `scale` on the demand."""

import math
import random
from collections.abc import Iterator
from itertools import takewhile

from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.trips import MAX_TRIPS
from jostle.worlds.roads.sumo.xml_reader import Element, parse_number

_DAY_S = 86_400.0
_MAX_FLOW_TIME_S = 1e16  # SUMO's times are 64-bit counts of milliseconds
_SCALE_RESOLUTION = 1000


def make_limit_error(element: Element) -> InputError:
    """Return the error for an element that takes the demand past `MAX_TRIPS`."""
    return element.make_error(f"takes the demand past the limit of {MAX_TRIPS:,} trips")


class DemandScaler:
    """SUMO's rule for scaling single vehicles, which drops or copies them in a fixed pattern."""

    def __init__(self) -> None:
        self._loaded_count = 0

    def count_copies(self, scale: float) -> int:
        """Return how many vehicles the next one becomes."""
        index = int((self._loaded_count + 1) / scale) if scale > 1 else self._loaded_count
        fraction = round(scale % 1 * _SCALE_RESOLUTION)
        copy_count = int(scale) + (index * fraction % _SCALE_RESOLUTION < fraction)
        self._loaded_count += max(copy_count, 1)
        return copy_count


class Flow:
    """The timing of a `<flow>`, `<personFlow>` or `<containerFlow>`.

    Args:
        element: The flow.
        begin_s: The start of the simulated period, which is the default of the flow's `begin`.
        end_s: Its end, or infinity. It is the default of the flow's `end`.

    Raises:
        InputError: If the flow has no rate or number, or an invalid one.
    """

    def __init__(self, element: Element, begin_s: float, end_s: float) -> None:
        self._element = element
        self._run_begin_s = begin_s
        self._run_end_s = float(end_s)
        is_at_begin = element.get("begin", "begin") in ("begin", "now")
        self.begin_s = begin_s if is_at_begin else element.get_time("begin")
        self._number = math.inf
        if "number" in element:
            self._number = element.get_integer("number", minimum=0)
        self._rate_key = next(
            (
                key
                for key in element.attributes
                if key in ("period", "probability") or key.endswith("erHour")
            ),
            None,
        )
        if not self._rate_key and "number" not in element:
            raise element.make_error("needs a number, period, vehsPerHour or probability")
        if "end" in element:
            self._end_s = element.get_time("end", maximum=_MAX_FLOW_TIME_S)
            if self._end_s < self.begin_s:
                raise element.make_error("ends before it begins")
        elif math.isfinite(end_s) or (self._rate_key and "number" in element):
            self._end_s = float(max(end_s, self.begin_s))
        else:
            self._end_s = self.begin_s + _DAY_S

    def iter_departures(self, scale: float, rng: random.Random) -> Iterator[tuple[float, float]]:
        """Yield the time of each departure within the simulated period, and its timetable's shift.

        Args:
            scale: A multiplier of the flow's rate and number.
        """
        if not (scale and self._number):
            return
        if self._rate_key == "probability" or self._element.get("period").startswith("exp("):
            for time_s in self._iter_random_times(scale, rng):
                yield time_s, time_s - self.begin_s
        else:
            yield from self._iter_regular_departures(scale)

    def _iter_random_times(self, scale: float, rng: random.Random) -> Iterator[float]:
        element = self._element
        if self._rate_key == "probability":
            probability = element.get_number("probability", maximum=1)
            times_s = self._limit_times(_iter_bernoulli_times(self.begin_s, probability, rng), 1.0)
            scaler = DemandScaler()
            return (time_s for time_s in times_s for _ in range(scaler.count_copies(scale)))
        period = element.get("period").strip()
        rate = parse_number(period.removeprefix("exp(").removesuffix(")"))
        if rate is None or rate < 0:
            raise element.make_error(f"has period={period!r}, whose rate is not at least 0")
        return self._limit_times(_iter_poisson_times(self.begin_s, rate * scale, rng), scale)

    def _limit_times(self, times_s: Iterator[float], scale: float) -> Iterator[float]:
        """Yield those of a random flow's times that its number and the simulated period allow."""
        end_s = min(self._end_s, self._run_end_s)
        max_count = _scale_number(self._number, scale)
        for index, time_s in enumerate(takewhile(end_s.__gt__, times_s)):
            if index >= max_count:
                return
            if index > 4 * MAX_TRIPS:
                raise make_limit_error(self._element)
            if time_s >= self._run_begin_s:
                yield time_s

    def _iter_regular_departures(self, scale: float) -> Iterator[tuple[float, float]]:
        """Yield evenly spaced departures.

        Like SUMO, it computes in milliseconds, and shifts timetables by the unscaled period.
        """
        element = self._element
        begin_ms = round(self.begin_s * 1000)
        span_s = self._end_s - self.begin_s
        if self._rate_key == "period":
            period_ms = round(element.get_time("period", maximum=_MAX_FLOW_TIME_S) * 1000)
        elif self._rate_key:
            if not (hourly_count := element.get_number(self._rate_key)):
                return
            period_ms = round(3_600_000 / max(hourly_count, 1e-9))
        else:
            period_ms = int(round(span_s * 1000) // self._number)
        number = self._number
        if not period_ms and math.isinf(number):
            raise element.make_error("has a period of 0 s, so it needs a number")
        if math.isinf(number):
            number = math.ceil(round(span_s * 1000) / period_ms)

        # Departures before the simulated period are skipped at the unscaled rate.
        early_ms = max(round(self._run_begin_s * 1000) - begin_ms, 0)
        if early_ms and not period_ms:
            return
        skipped_count = math.ceil(early_ms / max(period_ms, 1))
        if skipped_count >= number:
            return
        first_ms = begin_ms + skipped_count * period_ms
        scaled_period_ms = int(period_ms / scale)
        end_s = min(self._end_s if period_ms else math.inf, self._run_end_s)
        remaining_count = max(_scale_number(number, scale) - skipped_count, 0)
        if (
            min(remaining_count, (end_s * 1000 - first_ms) / max(scaled_period_ms, 1e-9))
            > MAX_TRIPS
        ):
            raise make_limit_error(element)
        for index in range(int(min(remaining_count, MAX_TRIPS + 1))):
            if (time_s := (first_ms + index * scaled_period_ms) / 1000) >= end_s:
                return
            yield time_s, (skipped_count + index) * period_ms / 1000


def _scale_number(number: float, scale: float) -> float:
    """Return a flow's number of vehicles after scaling, which is at least 1."""
    return number if math.isinf(number) else max(math.floor(number * scale + 0.5), 1)


def _iter_poisson_times(time_s: float, rate: float, rng: random.Random) -> Iterator[float]:
    """Yield the times of a Poisson process with `rate` events per second."""
    while rate > 1e-12:
        time_s += rng.expovariate(rate)
        yield time_s


def _iter_bernoulli_times(time_s: float, probability: float, rng: random.Random) -> Iterator[float]:
    """Yield the times of the successes in one trial per second."""
    while probability > 1e-12:
        if probability < 1:  # the wait for a success is geometrically distributed
            time_s += rng.expovariate() // -math.log1p(-probability)
        yield time_s
        time_s += 1

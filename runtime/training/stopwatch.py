"""Measures training time, excluding process suspension and kernel compilation."""

import time

import trio

TICK_S = 0.1
MAX_TICK_S = 1.0  # a longer interval means that the process was suspended
WARM_UP_ROUNDS = 2  # the shards compile in the first round, and the learner in the second


class Stopwatch:
    """Times training rounds.

    The warm-up rounds include compilation, so their time is deferred. Each is counted with the
    first normal round, at no more than that round's duration.
    """

    def __init__(self) -> None:
        self._warm_up_laps_s: list[float] = []
        self._round_count = 0
        self._lap_s = 0.0
        self._last_tick_time = time.perf_counter()

    async def run(self) -> None:
        """Accumulate elapsed time every `TICK_S` seconds until cancelled."""
        self.discard_elapsed()
        while True:
            await trio.sleep(TICK_S)
            self._add_elapsed()

    def end_lap(self, is_last: bool) -> float:
        """Return the seconds to count for the round that has just ended.

        Args:
            is_last: Whether this is the run's last round, whose time cannot be deferred.
        """
        self._add_elapsed()
        lap_s = self._lap_s
        self._lap_s = 0.0
        self._round_count += 1
        if self._round_count <= WARM_UP_ROUNDS and not is_last:
            self._warm_up_laps_s.append(lap_s)
            return min(lap_s, 1e-3)
        deferred_s = sum(min(warm_up_s, lap_s) for warm_up_s in self._warm_up_laps_s)
        self._warm_up_laps_s = []
        return lap_s + deferred_s

    def discard_elapsed(self) -> None:
        """Exclude the time since the last tick, such as that of a blocking call."""
        self._last_tick_time = time.perf_counter()

    def _add_elapsed(self) -> None:
        previous_time = self._last_tick_time
        self._last_tick_time = time.perf_counter()
        self._lap_s += min(self._last_tick_time - previous_time, MAX_TICK_S)

import pytest

from jostle.runtime.training import stopwatch


def test_warm_up_rounds_count_as_normal_rounds_and_a_suspension_as_one_second(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(stopwatch.time, "perf_counter", lambda: now[0])
    watch = stopwatch.Stopwatch()
    laps_s = []
    for seconds in (0.9, 0.8, 0.2, 0.3, 40):
        now[0] += seconds
        laps_s.append(watch.end_lap(is_last=False))
    assert laps_s == pytest.approx([0, 0, 0.6, 0.3, 1], abs=0.002)

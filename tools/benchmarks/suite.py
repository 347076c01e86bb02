"""Implement `jostle bench`: the registry of benchmarks, and the aggregation of repeats."""

import pkgutil
import statistics
from typing import Any, NamedTuple

from jostle.tools.config.hardware import count_cores
from jostle.tools.progress import print_messages
from jostle.worlds.inputs import build_unknown_name_error


class Benchmark(NamedTuple):
    """A benchmark's function, and its default number of repeats."""

    function: str  # "module:function", within this package
    repeats: int = 3


BENCHMARKS = {
    "training": Benchmark("driving:measure_training"),
    "sprint": Benchmark("driving:measure_short_training"),
    "traffic": Benchmark("driving:measure_traffic_step"),
    "actors": Benchmark("driving:measure_actor_overhead"),
    "coordinator": Benchmark("coordinator:measure_host_time"),
    "gpu": Benchmark("gpu:measure_gpu", 1),
    "metadrive": Benchmark("metadrive:measure_fast_step", 1),
    "q-learning": Benchmark("grid:measure_tabular_training", 1),
    "crowds": Benchmark("grid:measure_actor_throughput", 1),
    "roads": Benchmark("roads:measure_world_step", 1),
    "city": Benchmark("roads:measure_grid_city", 1),
    "reading": Benchmark("vehicle_reading:compare_with_libsumo", 1),
    "signals": Benchmark("signals:measure_model_speed", 1),
    "manners": Benchmark("manners.summary:measure_manners", 1),
    "egress": Benchmark("buildings:compare_with_jupedsim", 1),
    "tower": Benchmark("buildings:measure_tower", 1),
    "drawings": Benchmark("buildings:measure_dxf_plans", 1),
    "vector": Benchmark("environments:measure_vector_overhead"),
    "spread": Benchmark("environments:compare_on_spread", 1),
    "start-up": Benchmark("command_latency:measure_start_up"),
    "interfaces": Benchmark("command_latency:measure_interfaces", 1),
    "road-files": Benchmark("command_latency:measure_road_files", 1),
    "tracing": Benchmark("command_latency:measure_tracing", 1),
    "soak": Benchmark("metadrive:measure_reset_memory", 1),
    "kills": Benchmark("fault_injection:measure_kill_recovery", 1),
}


def bench(name: str = "training", repeats: int | None = None) -> dict[str, Any]:
    """Run a benchmark, and return each metric's median over the repeats.

    Args:
        name: A key of `BENCHMARKS`.
        repeats: Overrides the benchmark's default. With more than one, each metric also gets a
            `<metric>_range` with its minimum and maximum.

    Raises:
        InputError: `name` is unknown.
    """
    if name not in BENCHMARKS:
        raise build_unknown_name_error("benchmark", name, BENCHMARKS)
    measure = pkgutil.resolve_name(f"{__package__}.{BENCHMARKS[name].function}")
    repeats = repeats or BENCHMARKS[name].repeats
    runs = []
    for repeat in range(1, repeats + 1):
        print_messages(f"{repeat}/{repeats}: {measure.__doc__.splitlines()[0]}")
        runs.append(measure())
    result: dict[str, Any] = {"benchmark": name, "repeats": repeats, "cores": count_cores()}
    for metric in runs[0]:
        values = [float(run[metric]) for run in runs]
        result[metric] = statistics.median(values)
        if repeats > 1:
            result[f"{metric}_range"] = [min(values), max(values)]
    return result

"""Measure the peak memory and CPU time of a process tree."""

import threading
import time
from contextlib import suppress
from typing import Self

import psutil

SAMPLE_INTERVAL_S = 0.2


class ResourceMonitor:
    """A context manager that samples this process and all its descendants.

    It samples instead of calling `getrusage`, which misses world processes: they are killed with
    their shard, and never waited for.

    Attributes:
        peak_mb: Peak total resident memory. Shared pages count once for each process, so this is an
            upper bound.
        cpu_s: Total CPU time, set on exit. It misses at most one sample interval of each child.
    """

    def __init__(self) -> None:
        self.peak_mb = self.cpu_s = 0.0
        self._excluded_cpu_s = time.process_time()
        self._child_cpu_s = dict[int, float]()
        self._stop = threading.Event()
        self._sampler = threading.Thread(target=self._sample_processes, daemon=True)

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._sampler.join()
        self.cpu_s = time.process_time() - self._excluded_cpu_s + sum(self._child_cpu_s.values())

    def _sample_processes(self) -> None:
        root = psutil.Process()
        while True:
            total_bytes = 0
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    total_bytes += process.memory_info().rss
                    if process is not root:
                        self._child_cpu_s[process.pid] = sum(process.cpu_times()[:2])
            self.peak_mb = max(self.peak_mb, total_bytes / 1e6)
            if self._stop.wait(SAMPLE_INTERVAL_S):
                self._excluded_cpu_s += time.thread_time()  # exclude this sampler thread
                return

"""Runs child processes on the nodes of a Ray cluster.

Ray selects the node and transports the serialized messages. On the node, a Ray actor owns an
ordinary `Child`. Ray is an optional dependency, and is imported only on connecting.
"""

import io
import logging
import os
import re
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import trio

from jostle.runtime.errors import ChildError
from jostle.runtime.ipc import serialization
from jostle.runtime.processes.child import Child
from jostle.runtime.processes.supervisor import ShardConnection
from jostle.worlds.common.optional_dependencies import require_library
from jostle.worlds.inputs import InputError

CONNECT_TIMEOUT_S = 5.0
PLACEMENT_TIMEOUT_S = 20.0
START_TIMEOUT_S = 120.0  # for an actor that reserves no CPU
NODE_TIMEOUT_S = 900.0  # added to a child's timeout, since heartbeats reach only its host

_NO_OUTSIDE_CONNECTIONS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this stops Ray from finding its own address by the route to a public server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class _HostLostError(ChildError):
    """Ray has lost the actor that hosts a child process."""


def check_reachable(address: str) -> None:
    """Check that Ray is installed and that `address`, a HOST:PORT, accepts connections.

    Ray itself would retry an unreachable address for minutes, and would start a local cluster for
    some malformed ones.

    Raises:
        InputError: If a check fails.
    """
    require_library("ray", "a cluster", "install jostle with its extra, 'jostle[ray]'")
    address_match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if address_match is None or int(address_match[2]) >= 1 << 16:
        raise InputError(f"the cluster {address!r} is not the HOST:PORT of a Ray cluster's head")
    try:
        socket.create_connection(
            (address_match[1], int(address_match[2])), CONNECT_TIMEOUT_S
        ).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from None


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    """Connect to the running Ray cluster at `address` for the duration of the context.

    Raises:
        InputError: If the cluster is unreachable, this machine is not one of its nodes, or this
            process is already using Ray.
    """
    check_reachable(address)
    os.environ.update(_NO_OUTSIDE_CONNECTIONS)
    ray = import_module("ray")
    if ray.is_initialized():
        raise InputError("this process is using Ray already: call ray.shutdown() first")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise InputError(
            f"cannot join the Ray cluster at {address}; is this machine one of its nodes? "
            f"{error.__cause__ or error}"
        ) from None
    try:
        with redirect_stdout(sys.stderr):  # Ray reports lost nodes on stdout, which may be JSON
            yield Cluster(ray)
    finally:
        ray.shutdown()


@contextmanager
def open_remote_shard_factory(address: str) -> Iterator[Callable[[], ShardConnection]]:
    """Connect to the cluster at `address`, and yield a `spawn` function for `Supervisor`."""
    with connect_cluster(address) as cluster:
        # A run needs all its shards at once, so a queued shard would wait forever.
        yield lambda: RemoteChild(
            cluster, "jostle.runtime.shard", "shard", cpus=1, waits_for_cpus=False
        )


class Cluster:
    """A connection to a Ray cluster."""

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._host_class = ray.remote(_Host)

    def start_host(self, module: str, role: str, cpus: int) -> Any:
        """Start a Ray actor that reserves `cpus` and runs `module`, and return its handle."""
        host_class = self._host_class.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        return host_class.remote(module, role, str(Path.cwd()), sys.path)

    def get_max_cpu_count(self) -> int:
        """Return the CPU count of the largest live node."""
        return max(int(node["Resources"].get("CPU", 0)) for node in self._list_live_nodes())

    def check_shared_directory(self, directory: Path) -> None:
        """Check that every node with CPUs can access `directory` at the same path.

        Raises:
            InputError: If a node cannot, or if it cannot run jostle.
        """
        node_affinity = self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        task = self.ray.remote(num_cpus=0)(_is_path_visible)
        with tempfile.NamedTemporaryFile(dir=directory, prefix=".", suffix=".draft") as token:
            nodes = [node for node in self._list_live_nodes() if "CPU" in node["Resources"]]
            probes = [
                task.options(scheduling_strategy=node_affinity(node["NodeID"], False))
                for node in nodes
            ]
            result_refs = [probe.remote(token.name) for probe in probes]
            for node, result_ref in zip(nodes, result_refs, strict=True):
                name = f"the node {node['NodeName']}"
                try:
                    is_visible = self.ray.get(result_ref, timeout=START_TIMEOUT_S)
                except self.ray.exceptions.RayError as error:
                    raise InputError(
                        f"{name} cannot run jostle: {_get_error_summary(error)}"
                    ) from None
                if not is_visible:
                    raise InputError(f"{name} does not see {directory}, which all nodes must share")

    def _list_live_nodes(self) -> list[dict[str, Any]]:
        return [node for node in self.ray.nodes() if node["Alive"]]


class RemoteChild:
    """A `Child` on a cluster node with `cpus` free CPUs. Losing the node raises `ChildError`.

    If no node has enough free CPUs, the child stays queued when `waits_for_cpus` is true. Otherwise
    it starts without a reservation, and shares busy CPUs.
    """

    def __init__(
        self, cluster: Cluster, module: str, role: str, *, cpus: int, waits_for_cpus: bool
    ):
        self._cluster = cluster
        self._module = module
        self._role = role
        self._cpus = cpus
        self._waits_for_cpus = waits_for_cpus
        self._host = cluster.start_host(module, role, cpus)
        self._is_scheduled = False

    async def send_request(self, request: object, timeout_s: float) -> Any:
        """Send `request` and return the reply, as `Child.send_request` does.

        The first call waits until Ray has scheduled the host.
        """
        if not self._is_scheduled:
            await self._schedule_host()
            self._is_scheduled = True
        # The host's own timeout expires first, unless its whole node hangs.
        with trio.move_on_after(timeout_s + NODE_TIMEOUT_S):
            reply_ref = self._host.send_request.remote(_encode_message(request), timeout_s)
            return _decode_message(await self._await_result(reply_ref))
        raise ChildError(f"the node of the {self._role} gave no answer", self._role)

    def close(self) -> None:
        """Kill the host actor. The child process exits when its parent does."""
        self._cluster.ray.kill(self._host)

    async def _schedule_host(self) -> None:
        """Wait for the host to start. Retry once, since Ray may select a node that just died."""
        try:
            await self._wait_until_scheduled()
        except _HostLostError:
            self.close()
            self._host = self._cluster.start_host(self._module, self._role, self._cpus)
            await self._wait_until_scheduled()

    async def _wait_until_scheduled(self) -> None:
        started = self._host.ping.remote()
        while not await self._is_ready_within(started, PLACEMENT_TIMEOUT_S):
            if not self._waits_for_cpus:
                self.close()
                self._host = self._cluster.start_host(self._module, self._role, 0)
                if await self._is_ready_within(self._host.ping.remote(), START_TIMEOUT_S):
                    return
                raise ChildError(f"the cluster did not start the {self._role}")
            if self._cluster.get_max_cpu_count() < self._cpus:
                raise ChildError(f"no node is left with {self._cpus} CPUs for the {self._role}")

    async def _is_ready_within(self, object_ref: Any, timeout_s: float) -> bool:
        with trio.move_on_after(timeout_s) as timeout_scope:
            await self._await_result(object_ref)
        return not timeout_scope.cancelled_caught

    async def _await_result(self, object_ref: Any) -> Any:
        """Wait for a Ray object reference without blocking trio, and return its value."""
        ready = trio.Event()
        token = trio.lowlevel.current_trio_token()

        def notify_ready(_future: object) -> None:  # called in a Ray thread
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(ready.set)

        (future := object_ref.future()).add_done_callback(notify_ready)
        await ready.wait()
        errors = self._cluster.ray.exceptions
        try:
            return future.result()
        except errors.RayTaskError as error:  # raised by the child's request on the node
            raise error.cause from None
        except errors.RayError as error:
            raise _HostLostError(
                f"the cluster lost the {self._role}: {_get_error_summary(error)}"
            ) from None


class _Host:
    """The Ray actor that owns a child process.

    It adopts the caller's working directory and import path, where those exist on its node.
    """

    def __init__(
        self, module: str, role: str, working_directory: str, import_path: list[str]
    ) -> None:
        with suppress(OSError):
            os.chdir(working_directory)
        sys.path += [directory for directory in import_path if directory not in sys.path]
        self._child = Child(module, role, new_process_group=True)

    def ping(self) -> None:
        """Do nothing. A completed call shows that the actor has been scheduled."""

    def send_request(self, message: bytes, timeout_s: float) -> bytes:
        """Forward a serialized request to the child, and return the serialized reply."""
        return _encode_message(
            trio.run(self._child.send_request, _decode_message(message), timeout_s)
        )


def _is_path_visible(path: str) -> bool:
    return Path(path).exists()


def _encode_message(message: object) -> bytes:
    return b"".join(serialization.encode_message(message))


def _decode_message(message: bytes) -> Any:
    stream = io.BytesIO(message)
    content, buffers = serialization.decode_message(
        stream.read(serialization.parse_header(stream.read(serialization.HEADER.size)))
    )
    for buffer in buffers:
        stream.readinto(buffer)
    return content


def _get_error_summary(error: Exception) -> str:
    """Return the last line of a multi-line Ray error, which states the cause."""
    return str(error).strip().splitlines()[-1]

"""A real two-node Ray cluster on this machine. docs/sweeps.md has the command that uses it."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from commands import ENVIRONMENT, wait_until

RAY = str(Path(sys.executable).with_name("ray"))
# from the range reserved for documentation
HEAD = "192.0.2.1"
SECOND = "192.0.2.2"
RAY_START_FLAGS = "--object-store-memory=100000000 --disable-usage-stats --block"
# `ray start --address` rejects the variable that disables Ray's address probe, so the probe is
# patched in that process. Its child processes still read the variable.
JOIN_SCRIPT = f"""
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address: {SECOND!r}
main()
"""


class TwoNodeCluster:
    """A head in the test's network namespace, and a second node in namespaces of its own.

    Neither has the test worlds on its import path, so jostle must pass that path to them.
    """

    address = f"{HEAD}:6379"

    def __init__(self, home, token):
        self._home = home
        self.head_only_directory = home / "private"  # hidden from the second node
        self.head_only_directory.mkdir()
        # With no such file, a head asks the clouds' metadata addresses where it is running.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "RAY_AUTH_TOKEN": token,
            "RES_OPTIONS": "attempts:0",  # disables DNS queries
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Weights repeat bit for bit only if the same kernels do the arithmetic.
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
        }
        self.head = None
        self.second = None
        self._link_count = 0

    def add_head(self):
        """Start the head node, and wait until it is ready."""
        subprocess.run(f"ip link set lo up && ip address add {HEAD} dev lo", shell=True, check=True)
        head_flags = f"--head --node-ip-address={HEAD} --num-cpus=1 --include-dashboard=false"
        self.head = self._start_node("head", f"exec {RAY} start {head_flags} {RAY_START_FLAGS}")
        self._wait_for_node("head", self.head)

    def add_second(self):
        """Start the second node, connect it through a veth pair, and wait until it is ready."""
        self._link_count += 1
        head_interface = f"here{self._link_count}"
        node_interface = f"there{self._link_count}"
        script = f"""read wired; mount -t tmpfs none {self.head_only_directory}
            ip link set lo up; ip link set {node_interface} up
            ip address add {SECOND}/24 dev {node_interface}
            exec {sys.executable} -c "{JOIN_SCRIPT}" start --address={self.address} --num-cpus=1"""
        namespace_command = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
        self.second = self._start_node(
            "second", f"{script} --node-ip-address={SECOND} {RAY_START_FLAGS}", namespace_command
        )
        wait_until(psutil.Process(self.second.pid).children)
        peer = f"peer name {node_interface} netns {self.second.pid}"
        link_script = f"""ip link add name {head_interface} type veth {peer}
            ip link set {head_interface} up
            ip route replace {SECOND} dev {head_interface} src {HEAD}"""
        subprocess.run(["sh", "-ec", link_script], check=True)
        os.write(self.second.stdin.fileno(), b"\n")
        self._wait_for_node("second", self.second)

    def disconnect_second(self):
        """Remove the second node's address, so that it keeps running but never replies."""
        nsenter_command = ["nsenter", "--net", f"--target={self.second.pid}"]
        subprocess.run(
            [*nsenter_command, "ip", "address", "flush", f"there{self._link_count}"], check=True
        )

    def kill_second(self):
        """Kill all of the second node's processes."""
        _kill_node(self.second)
        self.second = None

    def find_processes(self, node, module):
        """Return the descendants of `node` that run `module`, excluding their forks."""
        processes = []
        for process in psutil.Process(node.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                command = process.cmdline()
                is_fork = command == process.parent().cmdline()
                if not is_fork and any(argument.startswith(module) for argument in command):
                    processes.append(process)
        return processes

    def close(self):
        """Kill both nodes."""
        for node in filter(None, (self.second, self.head)):
            _kill_node(node)

    def _start_node(self, name, script, prefix=()):
        with (self._home / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                [*prefix, "sh", "-ec", script],
                env=self._environment | {"PYTHONUNBUFFERED": "1"},
                cwd=self._home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def _wait_for_node(self, name, node):
        log = self._home / f"{name}.log"
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()


def _kill_node(node):
    with node, suppress(psutil.NoSuchProcess):
        root = psutil.Process(node.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(scope="session")
def nodes():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("run these tests with no network, under `unshare --map-root-user --net`", 2)
    token = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory() as home,  # short, since Ray's sockets go in it
        closing(TwoNodeCluster(Path(home), token)) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setitem(ENVIRONMENT, "RAY_AUTH_TOKEN", token)
        patch.setitem(ENVIRONMENT, "RES_OPTIONS", "attempts:0")
        cluster.add_head()
        yield cluster


@pytest.fixture
def cluster(nodes):
    """The cluster with both nodes running, even if the previous test killed the second."""
    if nodes.second is None:
        nodes.add_second()
    return nodes

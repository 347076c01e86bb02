"""Child processes that reply to requests, and that exit when their parent does."""

import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

import trio

from jostle.runtime.errors import ChildError, RunFailedError, format_error, unwrap_exception_group
from jostle.runtime.ipc.channel import Channel
from jostle.runtime.ipc.serialization import WireError
from jostle.runtime.messages import Failed
from jostle.runtime.processes.stderr import SafeStderr
from jostle.worlds.common.jit import is_compiling, start_compilation_tracking
from jostle.worlds.inputs import InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
HEARTBEAT_INTERVAL_S = 0.25
_CHILD_ENVIRONMENT = {
    # Parallelism comes from processes, so each uses one thread.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    # Retain freed memory: reallocating it for each fragment would cause page faults.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
}


type RequestHandler = Callable[[Channel], Awaitable[None]]


class Child:
    """The parent's handle of a subprocess. Call `close`, or use it as a context manager."""

    def __init__(
        self, target: str | RequestHandler, role: str, *, new_process_group: bool = False
    ) -> None:
        """Start the subprocess.

        Args:
            target: A module to run with `python -m`, which must call `serve_parent`. Or a request
                handler to run in a fork of this process, which saves the time of its imports.
                Only a child process may fork, and only before it calls `serve_parent`.
            role: The child's name in error messages.
            new_process_group: Whether a module starts a process group, so that `close` also kills
                its descendants.
        """
        self._role = role
        self._has_process_group = new_process_group
        parent_socket, child_socket = socket.socketpair()
        # This socket carries the child's heartbeats, and closes when the parent dies.
        self._heartbeat_socket, child_heartbeat_socket = socket.socketpair()
        self._heartbeat_socket.setblocking(False)
        # Block these signals until the child has installed its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        with child_socket, child_heartbeat_socket, ExitStack() as stack:
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._process: subprocess.Popen[bytes] | _ForkedProcess
            if isinstance(target, str):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", target, str(child_socket.fileno())],
                    stdin=child_heartbeat_socket.fileno(),
                    stdout=2,  # the parent's stdout may be JSON
                    pass_fds=[child_socket.fileno()],
                    env=os.environ | _CHILD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    process_group=0 if new_process_group else None,
                )
            else:
                parent_sockets = (parent_socket, self._heartbeat_socket)
                self._process = _ForkedProcess(
                    target, child_socket, child_heartbeat_socket, parent_sockets
                )
        self._channel = Channel(parent_socket)
        self._channel.on_wait = self._check_timeout

    async def send_request(self, request: object, timeout_s: float) -> Any:
        """Send `request` and return the reply.

        After an error or a cancellation, only `close` may be called.

        Args:
            request: A message from `runtime.messages`.
            timeout_s: The maximum time without either a reply or a heartbeat.

        Raises:
            ChildError: If the child dies, times out, sends invalid data or raises an error.
            InputError: If the child rejects the user's input.
            RunFailedError: If one of the child's agents fails repeatedly.
        """
        self._timeout_s = timeout_s
        self._silent_s = 0.0
        role = self._role
        try:
            await self._channel.send(request)
            reply = await self._channel.receive()
        except ConnectionError:
            raise ChildError(f"the {role} process died", role) from None
        except WireError as error:
            raise ChildError(f"the {role} sent {error}", role) from None
        if isinstance(reply, Failed):
            errors = {"input": InputError, "agent": RunFailedError, "world": ChildError}
            raise errors[reply.source](reply.reason)
        return reply

    def close(self) -> None:
        """Kill the subprocess and close its sockets. Calling this again has no effect."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                kill = os.killpg if self._has_process_group else os.kill
                kill(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._channel.close()
        self._heartbeat_socket.close()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_timeout(self, elapsed_s: float) -> None:
        """Add `elapsed_s` to the time since the last heartbeat, and raise on a timeout."""
        self._silent_s += elapsed_s
        with suppress(BlockingIOError):
            self._heartbeat_socket.recv(1 << 16)
            self._silent_s = 0
        if self._silent_s >= self._timeout_s + 2 * HEARTBEAT_INTERVAL_S:
            reason = f"the {self._role} gave no answer in {self._timeout_s:g} s"
            raise ChildError(reason, self._role)


class _ForkedProcess:
    """A fork of a child process, with the part of `subprocess.Popen` that `Child` uses."""

    returncode: int | None = None

    def __init__(
        self,
        handler: RequestHandler,
        channel_socket: socket.socket,
        heartbeat_socket: socket.socket,
        parent_sockets: Iterable[socket.socket],
    ) -> None:
        self.pid = os.fork()
        if self.pid != 0:
            return
        try:
            # Replace the sockets to the grandparent, so that each peer still sees the other exit.
            os.dup2(heartbeat_socket.fileno(), 0)
            os.dup2(channel_socket.fileno(), int(sys.argv[1]))
            for unused_socket in (channel_socket, heartbeat_socket, *parent_sockets):
                unused_socket.close()
            serve_parent(handler)
        finally:
            os._exit(0)

    def wait(self) -> None:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def serve_parent(
    handler: RequestHandler,
    is_progressing: Callable[[float], bool] = lambda _: is_compiling(),
) -> None:
    """Run a child process: serve the parent's requests, and send heartbeats from a thread.

    Args:
        handler: The request loop. An exception from it is sent to the parent as `Failed`.
        is_progressing: Called with the seconds since its previous call. A heartbeat is sent if it
            returns true. By default, heartbeats are sent only during compilation.
    """
    gc.set_threshold(100_000)  # each step allocates thousands of messages, but no cycles
    # Job schedulers signal every process, but the parent needs its children to checkpoint.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    sys.stdout = sys.stderr = SafeStderr(sys.stderr)
    start_compilation_tracking()
    threading.Thread(target=_send_heartbeats, args=[is_progressing], daemon=True).start()
    trio.run(_run_handler, handler, Channel(socket.socket(fileno=int(sys.argv[1]))))


def _send_heartbeats(is_progressing: Callable[[float], bool]) -> None:
    """Send heartbeats until the parent closes the socket, then exit the process."""
    heartbeat_socket = socket.socket(fileno=os.dup(0))
    while not select.select([heartbeat_socket], [], [], HEARTBEAT_INTERVAL_S)[0]:
        if is_progressing(HEARTBEAT_INTERVAL_S):
            # The buffer may be full, since the parent reads it only during long waits.
            with suppress(OSError):
                heartbeat_socket.send(b".", socket.MSG_DONTWAIT)
    os._exit(0)


async def _run_handler(handler: RequestHandler, parent: Channel) -> None:
    try:
        await handler(parent)
    except (Exception, SystemExit) as error:
        with suppress(ConnectionError):
            await parent.send(_to_failure_message(unwrap_exception_group(error)))


def _to_failure_message(error: BaseException) -> Failed:
    if isinstance(error, InputError):
        return Failed("input", str(error))
    if isinstance(error, RunFailedError):
        return Failed("agent", str(error))
    return Failed("world", str(error) if isinstance(error, ChildError) else format_error(error))

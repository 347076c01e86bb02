"""Turn SIGINT, SIGTERM and SIGHUP into a stop request, so that a command can save its work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import trio

from jostle.runtime.processes.child import STOP_SIGNALS

POLL_INTERVAL_S = 0.1


class Interrupted(KeyboardInterrupt):
    """Raised when a signal has stopped a command, after it has saved its work.

    Attributes:
        signal_number: The signal that was received.
        result: The command's result so far.
    """

    def __init__(self, signal_number: int, result: dict[str, Any], message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
        self.result = result


@dataclass
class StopRequest:
    """Records the stop signals that have been received."""

    signal_number: int = 0
    """The first signal received, or 0 if there has been none."""
    is_urgent: bool = False
    """Whether Ctrl-C followed it. Other repeats are ignored, as schedulers and terminals send them.
    """

    async def cancel_when_requested(self, scope: trio.CancelScope) -> None:
        """Wait for a stop signal, and then cancel `scope`."""
        while not self.signal_number:
            await trio.sleep(POLL_INTERVAL_S)
        scope.cancel()

    async def raise_when_urgent(self) -> None:
        """Wait until the request is urgent, and then raise `KeyboardInterrupt`."""
        while not self.is_urgent:
            await trio.sleep(POLL_INTERVAL_S)
        raise KeyboardInterrupt


@contextmanager
def handle_stop_signals() -> Iterator[StopRequest]:
    """Yield a `StopRequest`, and record stop signals in it instead of acting on them.

    Outside the main thread no handler can be installed, so the request is never set.
    """
    request = StopRequest()

    def record_signal(signal_number: int, _frame: object) -> None:
        request.is_urgent |= bool(request.signal_number) and signal_number == signal.SIGINT
        request.signal_number = request.signal_number or signal_number

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for signal_number in STOP_SIGNALS if is_main_thread else ():
            if signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN:
                continue  # the command was started with nohup
            previous_handler = signal.signal(signal_number, record_signal)
            stack.callback(signal.signal, signal_number, previous_handler)
        yield request

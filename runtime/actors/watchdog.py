"""Detects an agent that exceeds its timeout, and interrupts it with a signal."""

import signal
import threading
from types import FrameType

from jostle.worlds.common.jit import is_compiling


class AgentTimeout(BaseException):
    """Raised inside a hung agent. As a `BaseException`, it bypasses `except Exception` there."""


class Watchdog:
    """Times the message that an agent is handling.

    Actors set `current_message` while their agent runs, and increment `reply_count` afterwards. The
    heartbeat thread calls `check_progress` periodically.
    """

    def __init__(self) -> None:
        self.current_message: object = None
        self.reply_count = 0
        self.timeout_s = float("inf")
        self._previous_reply_count = 0
        self._stalled_s = 0.0

    def install_signal_handler(self) -> None:
        """Install the SIGUSR1 handler that raises `AgentTimeout`. Call from the main thread."""
        signal.signal(signal.SIGUSR1, self._raise_timeout)

    def check_progress(self, elapsed_s: float) -> bool:
        """Return whether the process is making progress, and interrupt the agent if it is not.

        Time spent compiling kernels does not count. An agent inside compiled code cannot be
        interrupted: the missing heartbeats then make the supervisor replace the shard.

        Args:
            elapsed_s: Seconds since the previous call.
        """
        has_progressed = (
            self.current_message is None or self.reply_count != self._previous_reply_count
        )
        self._previous_reply_count = self.reply_count
        self._stalled_s = 0 if has_progressed or is_compiling() else self._stalled_s + elapsed_s
        if self._stalled_s < self.timeout_s:
            return True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
        return False

    def _raise_timeout(self, _number: int, _frame: FrameType | None) -> None:
        if self.current_message is not None and self.reply_count == self._previous_reply_count:
            raise AgentTimeout(f"it gave no answer in {self.timeout_s:g} s")

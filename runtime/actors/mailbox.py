"""A single-message mailbox, several microseconds faster per message than a trio channel."""

import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Mailbox[Message]:
    """A queue with a capacity of one message and a single receiving task."""

    __slots__ = ("_message", "_reader")

    def __init__(self) -> None:
        self._message: Message | None = None
        self._reader: Task | None = None

    def post(self, message: Message) -> None:
        """Store `message`, and wake the receiver if it is waiting.

        Raises:
            trio.WouldBlock: If the previous message has not been received.
        """
        if self._message is not None:
            raise trio.WouldBlock
        self._message = message
        reader = self._reader
        self._reader = None
        if reader is not None:
            reschedule(reader)

    async def receive(self) -> Message:
        """Wait for the next message and return it. Cancellation never loses a message."""
        while self._message is None:
            self._reader = current_task()
            await wait_task_rescheduled(self._cancel_wait)
        message = self._message
        self._message = None
        return message

    def _cancel_wait(self, _raise_cancel: object) -> Abort:
        self._reader = None
        return Abort.SUCCEEDED

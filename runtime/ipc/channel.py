"""Sends and receives messages over a connected socket."""

import os
import select
import socket
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import numpy as np
import trio

from jostle.runtime.buffers import BufferPool
from jostle.runtime.ipc import serialization

POLL_WINDOW_MS = 2
SMALL_MESSAGE_BYTES = 1 << 13  # handling a smaller message takes about as long as a wake-up
WAIT_INTERVAL_S = 0.25  # waits are counted in intervals, so a suspended process loses only one
THREADED_READ_BYTES = 1 << 22  # a larger array is read in a thread, beside other channels' arrays


class Channel:
    """One end of a message stream. A cancelled call corrupts the stream, so close it afterwards.

    Attributes:
        on_wait: Called with the elapsed seconds after each `WAIT_INTERVAL_S` of waiting. It may
            raise an exception to abort the wait.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
        timeval = struct.pack("ll", 0, int(WAIT_INTERVAL_S * 1e6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        self.on_wait: Callable[[float], None] = lambda seconds: None
        self._socket = connection
        self._buffer = np.empty(0, np.uint8).data
        self._pool = BufferPool()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self._should_poll = False
        self._sent_bytes = 0
        self._received_bytes = 0

    async def send(self, message: object) -> None:
        """Serialize and send `message`.

        Raises:
            ConnectionError: If the peer has closed the connection.
        """
        parts = serialization.encode_message(message)
        self._sent_bytes = sum(map(len, parts))
        for unsent in parts:
            while unsent:
                try:
                    unsent = unsent[self._socket.send(unsent) :]
                except BlockingIOError:
                    await self._wait_until(trio.lowlevel.wait_writable)

    async def receive(self) -> Any:
        """Wait for the next message and return it. Its arrays are read-only.

        Raises:
            ConnectionError: If the peer has closed the connection.
            WireError: If the data is not a valid message.
        """
        await self._await_message()
        length = serialization.parse_header(await self._read_bytes(serialization.HEADER.size))
        message, buffers = serialization.decode_message(await self._read_bytes(length), self._pool)
        self._received_bytes = length + sum(map(len, buffers))
        for buffer in buffers:
            byte_count = 0
            if len(buffer) >= THREADED_READ_BYTES:
                byte_count = await trio.to_thread.run_sync(self._read_blocking, buffer)
            await self._fill_buffer(buffer[byte_count:])
        return message

    async def _await_message(self) -> None:
        """Wait until the socket is readable.

        If the previous message came within `POLL_WINDOW_MS`, poll for that long before yielding to
        trio. For small messages the poll spins instead of sleeping.
        """
        poll_deadline = time.perf_counter() + POLL_WINDOW_MS / 1000
        is_small = max(self._sent_bytes, self._received_bytes) < SMALL_MESSAGE_BYTES
        while self._should_poll and time.perf_counter() < poll_deadline:
            if self._poll.poll(0 if is_small else POLL_WINDOW_MS):
                return
            os.sched_yield()
        await self._wait_until(trio.lowlevel.wait_readable)
        self._should_poll = time.perf_counter() < poll_deadline

    async def _read_bytes(self, length: int) -> memoryview:
        if length > len(self._buffer):
            self._buffer = np.empty(length + length // 4, np.uint8).data
        await self._fill_buffer(self._buffer[:length])
        return self._buffer[:length]

    def _read_blocking(self, buffer: memoryview) -> int:
        """Read into `buffer` in one system call, and return the number of bytes read.

        That is fewer than its length if the peer has closed, or after waiting `WAIT_INTERVAL_S`.
        """
        byte_count = 0
        self._socket.setblocking(True)
        with suppress(BlockingIOError):
            byte_count = self._socket.recv_into(buffer, 0, socket.MSG_WAITALL)
        self._socket.setblocking(False)
        return byte_count

    async def _fill_buffer(self, buffer: memoryview) -> None:
        while buffer:
            try:
                byte_count = self._socket.recv_into(buffer)
            except BlockingIOError:
                await self._wait_until(trio.lowlevel.wait_readable)
                continue
            if byte_count == 0:
                raise ConnectionError(f"the connection closed {len(buffer):,} bytes early")
            buffer = buffer[byte_count:]

    async def _wait_until(self, wait_ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        while True:
            with trio.move_on_after(WAIT_INTERVAL_S):
                return await wait_ready(self._socket)
            self.on_wait(WAIT_INTERVAL_S)

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jostle.runtime.ipc import serialization
from jostle.runtime.ipc.channel import THREADED_READ_BYTES, Channel
from jostle.runtime.messages import Failed, SavedState, StepResult, StepWorld
from jostle.worlds.protocol import Rows

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
dtypes = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes()
any_array = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0))
plain = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.binary()
trees = st.recursive(plain, lambda tree: st.lists(tree) | st.tuples(tree, tree))
LARGE_ARRAY = np.arange(serialization.OUT_OF_BAND_BYTES, dtype=np.uint16).reshape(64, -1)


def encode_frame(message):
    return b"".join(serialization.encode_message(message))


def receive_message(content):
    """Return the message that a channel decodes from `content`, after which the peer closes."""
    receiver, sender = socket.socketpair()

    def send_content():
        with sender:
            sender.sendall(content)

    with ThreadPoolExecutor() as executor, receiver:
        executor.submit(send_content)
        return trio.run(Channel(receiver).receive)


@seeded
@given(any_array, st.booleans())
def test_an_array_arrives_with_its_dtype_shape_and_bytes(array, transposed):
    array = array.T if transposed else array
    copy = receive_message(encode_frame(StepWorld(array))).actions
    assert (copy.dtype, copy.shape, copy.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_out_of_band_arrays_arrive_under_their_keys_and_are_read_only():
    sent = {
        "rows": LARGE_ARRAY,
        "small": np.ones(3),
        "columns": LARGE_ARRAY.T,
        "flags": LARGE_ARRAY % 3 == 0,
    }
    state = receive_message(encode_frame(SavedState(sent))).state
    for name, array in sent.items():
        np.testing.assert_array_equal(state[name], array, strict=True)
        assert not state[name].flags.writeable


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_rows_arrive_as_they_were_whether_few_or_many(count):
    rng = np.random.default_rng(0)
    rows = Rows._make(
        rng.uniform(0, 99, c.shape).astype(c.dtype) for c in Rows.allocate_empty(count, 7)
    )
    rows = rows._replace(position=rows.position[:, ::-1])
    result = receive_message(encode_frame(StepResult(rows, over=False)))
    assert type(result.rows) is Rows
    for arrived, sent in zip(result.rows, rows, strict=True):
        np.testing.assert_array_equal(arrived, sent, strict=True)


def test_a_truncated_out_of_band_array_is_refused():
    with pytest.raises(ConnectionError, match="1 bytes early"):
        receive_message(encode_frame(StepWorld(LARGE_ARRAY))[:-1])


@seeded
@given(trees)
def test_plain_data_arrives_as_it_was(tree):
    message = receive_message(encode_frame(SavedState({"tree": tree})))
    assert isinstance(message, SavedState)
    assert message.state == {"tree": tree}


@seeded
@given(st.data())
def test_a_message_that_is_cut_anywhere_is_refused(data):
    frame = encode_frame(StepWorld(np.arange(9.0)))
    with pytest.raises(ConnectionError, match="early"):
        receive_message(frame[: data.draw(st.integers(0, len(frame) - 1))])


@seeded
@given(st.data())
def test_a_damaged_body_is_read_or_refused_but_never_raises_another_error(data):
    message = SavedState({"a": np.ones(2, np.int8), "b": Failed("input", ""), "c": LARGE_ARRAY})
    body = bytearray(serialization.encode_message(message)[0][serialization.HEADER.size :])
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    try:
        serialization.decode_message(bytes(body))
    except serialization.WireError as error:
        assert "damaged" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (
            serialization.HEADER.pack(b"jo", serialization.VERSION + 1, 0),
            f"wire format {serialization.VERSION + 1}",
        ),
        (serialization.HEADER.pack(b"jo", serialization.VERSION, 2**32 - 1), "past the limit"),
        (b"GET / HT", "not a jostle message"),
    ],
)
def test_a_bad_header_is_refused_before_memory_is_allocated(header, cause):
    tracemalloc.start()
    with pytest.raises(serialization.WireError, match=cause):
        receive_message(header)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    "content",
    [
        {"$": "array", "dtype": "O", "shape": [1], "data": bytes(8)},
        {"$": "array", "dtype": "<f8", "shape": [10**6, 10**6], "data": bytes(8)},
        {"$": "out_of_band", "dtype": "O", "shape": [1]},
        {"$": "out_of_band", "dtype": "<f8", "shape": [10**6, 10**6]},
        {"$": "rows", "dtypes": ["O"] * 10, "shapes": [[1]] * 10, "data": [bytes(8)] * 10},
        {"$": "Popen", "args": "true"},
    ],
)
def test_only_numeric_arrays_and_known_records_can_be_named(content):
    with pytest.raises(serialization.WireError):
        serialization.decode_message(msgpack.packb(content))


def test_a_peer_that_closes_during_a_threaded_read_is_reported():
    frame = encode_frame(StepWorld(np.zeros(THREADED_READ_BYTES, np.uint8)))
    with pytest.raises(ConnectionError, match="10 bytes early"):
        receive_message(frame[:-10])


def test_a_message_larger_than_the_socket_buffers_arrives_whole():
    array = np.arange(5_000_000)

    async def transfer_array():
        receiver, sender = socket.socketpair()
        with receiver, sender:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(Channel(sender).send, StepWorld(array))
                return await Channel(receiver).receive()

    assert np.array_equal(trio.run(transfer_array).actions, array)

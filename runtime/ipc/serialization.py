"""The wire format: a header with a version and a length, followed by one msgpack body.

A message or other record is a map whose "$" key names its type. An array is a record of its dtype,
shape and raw bytes. The bytes of an array of `OUT_OF_BAND_BYTES` or more follow the body instead,
so that only the socket copies them. Small `Rows`, which most steps send, are packed as a single
record. Nothing is pickled, and only the types in `messages.MESSAGE_TYPES` can be decoded.
"""

import math
import struct
from functools import partial
from typing import Any

import msgpack
import numpy as np

from jostle.runtime.buffers import BufferPool
from jostle.runtime.messages import MESSAGE_TYPES
from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Rows

VERSION = 3
LIMIT_BYTES = 1 << 30  # for the msgpack, and for each array
OUT_OF_BAND_BYTES = 1 << 16
HEADER = struct.Struct("<2sHI")  # magic, version, length of the msgpack
_MAGIC = b"jo"

_NUMERIC_DTYPES = [
    np.dtype(code).newbyteorder(end) for code in "?bBhHiIqQefd" for end in ("<", ">")
]
_DTYPE_NAMES = {dtype: dtype.str for dtype in _NUMERIC_DTYPES}
_DTYPES = {name: np.dtype(name) for name in _DTYPE_NAMES.values()}
_MESSAGE_TYPES = {record.__name__: record for record in MESSAGE_TYPES}


class WireError(ValueError):
    """Data that is not a valid message of this wire format version."""


def encode_message(message: object) -> list[memoryview]:
    """Serialize `message`.

    Returns:
        The buffers to send, in order. Those after the first may share memory with its arrays.

    Raises:
        TypeError: If the message contains an unsupported type.
        WireError: If the body or an array exceeds `LIMIT_BYTES`.
    """
    buffers: list[memoryview] = []
    body = msgpack.packb(message, default=partial(_encode_value, buffers), strict_types=True)
    header = HEADER.pack(_MAGIC, VERSION, _check_length(len(body)))
    return [memoryview(header + body), *buffers]


def parse_header(header: bytes | memoryview) -> int:
    """Validate a message header, and return the length of the body in bytes.

    Raises:
        WireError: If the magic bytes or the version are wrong, or the length exceeds `LIMIT_BYTES`.
    """
    magic, version, length = HEADER.unpack(header)
    if magic != _MAGIC:
        raise WireError("not a jostle message")
    if version != VERSION:
        raise WireError(f"a message in wire format {version}, but this jostle uses {VERSION}")
    return _check_length(length)


def decode_message(
    body: bytes | memoryview, pool: BufferPool | None = None
) -> tuple[Any, list[memoryview]]:
    """Deserialize a message body, allocating its out-of-band arrays from `pool` if one is given.

    Returns:
        The message, whose arrays are read-only and independent of `body`; and the buffers of its
        out-of-band arrays, which the caller must fill, in order, from the bytes after the body.

    Raises:
        WireError: If `body` is malformed.
    """
    buffers: list[memoryview] = []
    try:
        decode_value = partial(_decode_value, pool or BufferPool(), buffers)
        return msgpack.unpackb(body, object_hook=decode_value, max_array_len=1 << 20), buffers
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise WireError(f"a damaged message: {error!r}") from None


def _encode_value(buffers: list[memoryview], value: Any) -> Any:
    """Convert `value` to msgpack types, appending any out-of-band data to `buffers`."""
    if isinstance(value, np.ndarray) and (dtype := _DTYPE_NAMES.get(value.dtype)):
        if value.nbytes < OUT_OF_BAND_BYTES:
            return {"$": "array", "dtype": dtype, "shape": [*value.shape], "data": value.tobytes()}
        _check_length(value.nbytes)
        buffers.append(value.ravel().view(np.uint8).data)
        return {"$": "out_of_band", "dtype": dtype, "shape": [*value.shape]}
    if type(value) is Rows and value.observation.nbytes < OUT_OF_BAND_BYTES:
        dtypes = [_DTYPE_NAMES.get(column.dtype) for column in value]
        if all(dtypes):
            shapes = [[*column.shape] for column in value]
            data = list(map(np.ndarray.tobytes, value))
            return {"$": "rows", "dtypes": dtypes, "shapes": shapes, "data": data}
    if _MESSAGE_TYPES.get(name := type(value).__name__) is type(value):
        return {"$": name, **(value._asdict() if hasattr(value, "_asdict") else vars(value))}
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is tuple:
        return {"$": "tuple", "items": list(value)}
    raise TypeError(f"a {name} cannot be sent")


def _decode_value(pool: BufferPool, buffers: list[memoryview], fields: dict[str, Any]) -> Any:
    """Convert a decoded msgpack map back to the value that `_encode_value` received."""
    tag = fields.pop("$", None)
    if tag == "array":
        return np.ndarray(fields["shape"], _DTYPES[fields["dtype"]], fields["data"])
    if tag == "rows":
        dtypes = map(_DTYPES.__getitem__, fields["dtypes"])
        return Rows._make(map(np.ndarray, fields["shapes"], dtypes, fields["data"], strict=True))
    if tag == "out_of_band":
        return _allocate_array(pool, buffers, fields["shape"], _DTYPES[fields["dtype"]])
    if tag == "tuple":
        return tuple(fields["items"])
    return fields if tag is None else _MESSAGE_TYPES[tag](**fields)


def _allocate_array(
    pool: BufferPool, buffers: list[memoryview], shape: list[int], dtype: np.dtype[Any]
) -> Array:
    """Allocate a read-only array, and append its writable buffer to `buffers`."""
    byte_count = _check_length(math.prod(shape) * dtype.itemsize)
    buffers.append(pool.allocate_array([byte_count], np.dtype(np.uint8)).data)
    return np.frombuffer(buffers[-1].toreadonly(), dtype).reshape(shape)


def _check_length(length: int) -> int:
    if length > LIMIT_BYTES:
        raise WireError(f"a message of {length:,} bytes is past the limit of {LIMIT_BYTES:,}")
    return length

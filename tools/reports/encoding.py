"""Encode data as text to embed in a page. `script/decoding.js` has the decoders."""

import base64
import io
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from jostle.tools.rendering.palette import Colour
from jostle.worlds.arrays import Array, Ints

_ESCAPE_BYTE = -128  # stands for the next delta in the int32 stream


def encode_json(value: Any) -> str:
    """Encode `value` as JSON, compressed with zlib, in base64."""
    return _compress_to_base64(json.dumps(value, separators=(",", ":"), allow_nan=False).encode())


def encode_columns(columns: Sequence[Array]) -> tuple[str, str]:
    """Round `columns` to integers, concatenate them, and delta-encode the result.

    Returns:
        Two compressed base64 streams: an int8 for each delta, and an int32 for each delta that does
            not fit in one.
    """
    values = np.concatenate(
        [column.clip(-(2**29), 2**29).round().astype(np.int32) for column in columns]
    )
    deltas = np.diff(values, prepend=np.int32(0))
    is_large = abs(deltas) >= -_ESCAPE_BYTE
    small = np.where(is_large, _ESCAPE_BYTE, deltas).astype(np.int8)
    return _compress_to_base64(small.tobytes()), _compress_to_base64(
        deltas[is_large].astype("<i4").tobytes()
    )


def encode_band_image(bands: Ints, colours: Sequence[Colour]) -> str:
    """Encode `bands`, [y, x], as a PNG data URL. Band 0 is transparent; `colours` are the rest."""
    image = Image.fromarray(bands)
    image.putpalette([0, 0, 0, *(channel for colour in colours for channel in colour)])
    image.save(buffer := io.BytesIO(), "png", transparency=0)
    return to_data_url("png", buffer.getvalue())


def to_data_url(subtype: str, content: bytes) -> str:
    """Return a data URL with the media type `image/<subtype>`."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def _compress_to_base64(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 5)).decode()

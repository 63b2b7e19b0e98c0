"""Decoding a column of image files into one array."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image
from jaxtyping import Float, Shaped

_PIXELS_AT_ONCE = 2**20
_PNG = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type; 3 would need each file's palette

Stored = dict[str, Any]
"""An image as `datasets` keeps it: its "bytes", or else its "path"."""


def decode(column: pd.Series) -> Float[np.ndarray, "rows height width *channels"]:
    """The images in float32, from 0 for black to 1 for white."""
    stored = column.tolist()

    def one(row: int) -> np.ndarray:
        try:
            data = stored[row]["bytes"]
            return _pixels(io.BytesIO(data) if data else stored[row]["path"])
        except (AttributeError, OSError, TypeError) as error:
            raise ValueError(f"column {column.name!r} has no image at row {row}: {error}") from None

    def like_first(row: int) -> np.ndarray:
        pixels = one(row)
        if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
            raise ValueError(
                f"column {column.name!r} has a {pixels.dtype} image of shape {pixels.shape} at row "
                f"{row}, but began with {first.dtype} and {first.shape}; convert them to one form"
            )
        return pixels

    first = one(0)
    white = np.iinfo(first.dtype).max if first.dtype.kind == "u" else 1
    images = np.empty((len(stored), *first.shape), np.float32)
    size = max(1, _PIXELS_AT_ONCE // first.size)
    for start in range(0, len(stored), size):
        rows = range(start, min(start + size, len(stored)))
        pixels = _as_one_png(stored[start : rows.stop])
        if pixels is None or pixels.shape[1:] != first.shape or pixels.dtype != first.dtype:
            pixels = np.stack([like_first(row) for row in rows])
        np.divide(pixels, white, out=images[start : rows.stop], dtype=np.float32)
    return images


def _pixels(file: io.BytesIO | str) -> Shaped[np.ndarray, "height width ..."]:
    with PIL.Image.open(file) as image:
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def _as_one_png(stored: Sequence[Stored]) -> Shaped[np.ndarray, "rows height width ..."] | None:
    """Decodes 8-bit PNGs of one shape as a single tall one, or gives None for any others.

    Opening a small image costs several times more than decoding it.
    """
    files = [(image and image["bytes"]) or b"" for image in stored]
    header = files[0][:_HEADER_END]
    alike = len(files) > 1 and all(file.startswith(header) for file in files)
    if not (alike and header.startswith(_PNG) and len(header) == _HEADER_END):
        return None
    width, height, depth, colour, interlaced = struct.unpack(">IIBB2xB", header[16:29])
    if depth != 8 or interlaced or colour not in _PNG_CHANNELS:
        return None
    # A line is stored relative to the one above, and the first relative to zeros.
    zeros = bytes(1 + width * _PNG_CHANNELS[colour])
    try:
        lines = [zeros + zlib.decompress(b"".join(_image_data(file))) for file in files]
    except zlib.error:
        return None
    if {len(image) for image in lines} != {(height + 1) * len(zeros)}:
        return None
    tall = header[16:20] + struct.pack(">I", (height + 1) * len(files)) + header[24:29]
    chunks = _chunk(b"IHDR", tall), _chunk(b"IDAT", zlib.compress(b"".join(lines), level=0))
    pixels = _pixels(io.BytesIO(b"".join([_PNG, *chunks, _chunk(b"IEND", b"")])))
    return pixels.reshape(len(files), height + 1, *pixels.shape[1:])[:, 1:]


def _image_data(file: bytes) -> Iterator[bytes]:
    start = _HEADER_END
    while start < len(file):
        end = start + 8 + int.from_bytes(file[start : start + 4])
        if file[start + 4 : start + 8] == b"IDAT":
            yield file[start + 8 : end]
        start = end + 4


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

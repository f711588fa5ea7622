"""The numbers in a range of a TBranch's baskets."""

import lzma
import queue
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import uproot
from numpy.typing import NDArray

from tnad_coffea.inputs.read_errors import build_unreadable_error

KEY_SIZES = struct.Struct(">6xi4xh")  # fObjlen and fKeylen, at the start of a basket's key
END_OF_VALUES = struct.Struct(">ix")  # fLast, at its end
BLOCK_HEADER_SIZE = 9  # the signature, a version, and the compressed and the original size in three bytes each
DECOMPRESSORS: dict[bytes, Callable[[NDArray[np.uint8], int], Any]] = {
    b"XZ": lambda block, _: lzma.decompress(block, lzma.FORMAT_XZ),
    b"ZS": lambda block, size: pyarrow.decompress(block, size, "zstd"),
}
"""By a block's signature. Each is about a third faster than what uproot uses, which reads every other format."""


class BasketValues(NamedTuple):
    """The content of consecutive baskets, which hold the entries from `start` to `stop`."""

    values: NDArray[Any]
    start: int
    stop: int


def read_baskets(branch: uproot.TBranch, dtype: np.dtype[Any], start: int, stop: int) -> BasketValues:
    """Return every basket with an entry from `start` to `stop`, converted from `dtype` to native byte order."""
    locations = dict(branch.entries_to_ranges_or_baskets(start, stop))
    if not locations:
        return BasketValues(np.zeros(0, dtype.name), start, stop)
    # The last baskets may be embedded in the tree. One request for all the others lets a remote source merge them.
    byte_ranges = [(int(x[0]), int(x[1])) for x in locations.values() if isinstance(x, tuple)]
    chunks = branch.file.source.chunks(byte_ranges, queue.Queue()) if byte_ranges else []
    contents = [_decompress_basket(branch, chunk) for chunk in chunks]
    contents += [basket.data for basket in locations.values() if not isinstance(basket, tuple)]
    values = np.concatenate([content.view(dtype) for content in contents], dtype=dtype.name)
    entry_offsets = branch.entry_offsets
    return BasketValues(values, int(entry_offsets[min(locations)]), int(entry_offsets[max(locations) + 1]))


def _decompress_basket(branch: uproot.TBranch, chunk: Any) -> NDArray[np.uint8]:
    size, key_size = KEY_SIZES.unpack_from(chunk.raw_data)
    (end_of_values,) = END_OF_VALUES.unpack_from(chunk.raw_data, key_size - END_OF_VALUES.size)
    value_size = end_of_values - key_size  # the entries' offsets follow
    payload = chunk.raw_data[key_size:]
    if len(payload) == size:
        return payload[:value_size]
    decompress = DECOMPRESSORS.get(payload[:2].tobytes())
    if decompress is None:
        cursor = uproot.Cursor(chunk.start + key_size)
        return uproot.compression.decompress(chunk, cursor, {}, len(payload), size).raw_data[:value_size]
    blocks = []
    while len(payload):
        header = payload[:BLOCK_HEADER_SIZE].tobytes()
        end = BLOCK_HEADER_SIZE + int.from_bytes(header[3:6], "little")
        try:
            blocks.append(decompress(payload[BLOCK_HEADER_SIZE:end], int.from_bytes(header[6:], "little")))
        except (lzma.LZMAError, OSError) as error:
            raise build_unreadable_error(branch.file.file_path, f"{branch.name}: {error}") from error
        payload = payload[end:]
    content = blocks[0] if len(blocks) == 1 else b"".join(blocks)
    return np.frombuffer(content, np.uint8)[:value_size]

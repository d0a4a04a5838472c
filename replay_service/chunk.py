"""The chunk format: one row per image, as Arrow IPC with zstd."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pixelfleet.common.errors import RunError, require_format

FORMAT = 1
# Of images, unpacked. Redis takes no value over 512 MiB, and noise does not shrink.
MOST_BYTES = 500 * 2**20


class Chunk(NamedTuple):
    """Columns of rows, ordered by environment and then by time.

    A row holds an image and the step that led to it. An episode's first row has `step` 0 and no action.
    """

    round: np.ndarray
    actor: np.ndarray
    policy_version: np.ndarray
    env: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    frames: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    last: np.ndarray
    physics_error: np.ndarray
    action: np.ndarray
    image: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Chunk":
        return Chunk(*(column[rows] for column in self))


_SCALARS = {
    "round": pa.int64(),
    "actor": pa.int32(),
    "policy_version": pa.int64(),
    "env": pa.int32(),
    "episode": pa.int64(),
    "step": pa.int32(),
    "frames": pa.int32(),
    "reward": pa.float32(),
    "discount": pa.float32(),
    "last": pa.bool_(),
    "physics_error": pa.bool_(),
}


def concatenate(chunks: Sequence[Chunk]) -> Chunk:
    return Chunk(*(np.concatenate(columns) for columns in zip(*chunks, strict=True)))


def to_table(chunk: Chunk) -> pa.Table:
    rows, height, width, _ = chunk.image.shape
    columns = {name: pa.array(getattr(chunk, name), kind) for name, kind in _SCALARS.items()}
    columns["action"] = pa.FixedSizeListArray.from_arrays(
        pa.array(chunk.action.ravel(), pa.float32()), chunk.action.shape[1]
    )
    pixels = pa.py_buffer(np.ascontiguousarray(chunk.image))
    columns["image"] = pa.Array.from_buffers(pa.binary(height * width * 3), rows, [None, pixels])
    return pa.table(columns, metadata={"format": str(FORMAT), "height": str(height), "width": str(width)})


def from_table(table: pa.Table) -> Chunk:
    metadata = table.schema.metadata
    require_format("replay", metadata[b"format"].decode(), FORMAT)
    batch = table.combine_chunks().to_batches()[0]
    shape = (len(batch), int(metadata[b"height"]), int(metadata[b"width"]), 3)
    images = batch["image"]
    return Chunk(
        **{name: batch[name].to_numpy(zero_copy_only=False) for name in _SCALARS},
        action=batch["action"].flatten().to_numpy().reshape(len(batch), -1),
        image=np.ndarray(shape, np.uint8, images.buffers()[1], offset=images.offset * images.type.byte_width),
    )


def encode(chunk: Chunk) -> bytes:
    table, sink = to_table(chunk), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    schema = table.schema.with_metadata(table.schema.metadata | {b"image_bytes": str(chunk.image.nbytes)})
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def decode(data: bytes) -> Chunk:
    stream = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))
    if (size := int(stream.schema.metadata[b"image_bytes"])) > MOST_BYTES:
        raise RunError(f"a chunk is too large: it would unpack to {size:,} bytes, and the limit is {MOST_BYTES:,}")
    return from_table(stream.read_all())

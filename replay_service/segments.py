"""An append-only folder of Parquet files, each named for the range of numbers it covers."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pixelfleet.common.errors import RunError
from pixelfleet.common.files import write_atomically

_SEGMENT_BYTES = 32 * 2**20


class Segments:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tables: list[pa.Table] = []
        self._numbers = range(0)
        self._bytes = 0
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def append(self, number: int, table: pa.Table) -> None:
        """Numbers must rise."""
        if self._bytes >= _SEGMENT_BYTES:
            self._start_writing()
        self._numbers = range(self._numbers.start if self._tables else number, number + 1)
        self._tables.append(table)
        self._bytes += table.nbytes

    def flush(self) -> None:
        """Ends the current file, and waits for the disk."""
        if self._tables:
            self._start_writing()
        self.finish_writing()

    def finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _start_writing(self) -> None:
        """On another thread, so that the learner need not wait; one file at a time, so that memory stays bounded."""
        self.finish_writing()
        path = self.folder / f"{self._numbers.start:09}-{self._numbers.stop:09}.parquet"
        self._writing = self._writer.submit(_write, path, self._tables)
        self._tables, self._bytes = [], 0

    def read(self, numbers: range) -> Iterator[pa.Table]:
        """The files that hold any of these numbers, in order."""
        for path, covered in self._files():
            if covered.start < numbers.stop and numbers.start < covered.stop:
                try:
                    yield pq.read_table(path, page_checksum_verification=True)
                except (pa.ArrowException, OSError) as error:
                    raise RunError(f"{path} is damaged: {error}") from None

    def keep_only(self, numbers: range) -> None:
        for path, covered in self._files():
            if covered.stop <= numbers.start or covered.start >= numbers.stop:
                path.unlink()

    def _files(self) -> list[tuple[Path, range]]:
        paths = sorted(self.folder.glob(f"{'[0-9]' * 9}-{'[0-9]' * 9}.parquet"))
        return [(path, range(*map(int, path.stem.split("-")))) for path in paths]


def _write(path: Path, tables: list[pa.Table]) -> None:
    table, sink = pa.concat_tables(tables).combine_chunks(), pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", use_dictionary=False, write_statistics=False, write_page_checksum=True
    )
    write_atomically(path, sink.getvalue())

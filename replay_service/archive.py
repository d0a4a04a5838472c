"""Replay on disk, from which Redis and the ring can be rebuilt."""

from collections.abc import Iterator

import numpy as np

from pixelfleet.common.errors import RunError
from pixelfleet.replay_service import chunk
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.segments import Segments


class Archive(Segments):
    def add(self, rows: Chunk) -> None:
        self.append(int(rows.round[0]), chunk.to_table(rows))

    def rounds(self, wanted: range) -> Iterator[Chunk]:
        expected = wanted.start
        for table in self.read(wanted):
            rows = chunk.from_table(table)
            for round_ in np.unique(rows.round).tolist():
                if round_ == expected and round_ in wanted:
                    expected += 1
                    yield rows.select(slice(*np.searchsorted(rows.round, [round_, round_ + 1])))
        if expected < wanted.stop:
            raise RunError(f"{self.folder} lacks round {expected}, without which the run cannot go on")

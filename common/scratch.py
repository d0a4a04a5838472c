"""A private folder for helper processes, which goes with them even if this process is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

# Its input ends when we do. A psutil.Process knows if its number has since gone to another process.
_WATCHDOG = """
import contextlib, shutil, sys, psutil
processes = []
for line in sys.stdin:
    with contextlib.suppress(psutil.Error):
        processes.append(psutil.Process(int(line)))
for process in processes:
    with contextlib.suppress(psutil.Error):
        process.kill()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Scratch(NamedTuple):
    folder: Path
    watchdog: IO[bytes]

    def adopt(self, pid: int) -> None:
        """Has a process end with the folder."""
        self.watchdog.write(b"%d\n" % pid)


@contextmanager
def open_scratch() -> Iterator[Scratch]:
    # Under /tmp whatever TMPDIR says, since a socket's path is limited to 107 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="pixelfleet-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-P", "-c", _WATCHDOG, folder], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        ) as watchdog,
    ):
        assert watchdog.stdin
        try:
            yield Scratch(Path(folder), watchdog.stdin)
        finally:
            watchdog.kill()

"""Sources that crash or bloat a worker. Workers unpickle them, and cannot import a test module."""

import os
import signal
import time
from dataclasses import dataclass

from foldcut.io.sources import FileSource


@dataclass(frozen=True, eq=False)
class CrashingSource(FileSource):
    """Kills the process that opens it."""

    def open(self):
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass(frozen=True, eq=False)
class AllocatingSource(FileSource):
    """Holds `mebibytes` more of resident memory for a second, and then opens its file."""

    mebibytes: int = 0

    def open(self):
        chunks = [bytearray(b"x" * 2**20) for _ in range(self.mebibytes)]
        time.sleep(1)
        del chunks
        return super().open()

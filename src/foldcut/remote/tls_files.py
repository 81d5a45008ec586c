"""Reads TLS files, and reloads them after renewal, for clients and servers."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from foldcut.errors import SetupError

log = logging.getLogger(__name__)


class TlsReloader[T]:
    """Holds in `current` the value that `load` builds from the files `paths`, of which any may be None."""

    def __init__(self, paths: Iterable[Path | str | None], load: Callable[[], T]) -> None:
        self._paths, self._load = [path for path in paths if path], load
        self._lock = threading.Lock()
        self._signatures = self._read_signatures()
        self.current = load()

    def reload(self) -> T | None:
        """Return a new `current` if a file has changed and loading succeeds, and otherwise None."""
        with self._lock:
            signatures = self._read_signatures()
            if signatures == self._signatures:
                return None
            self._signatures = signatures
            try:
                self.current = self._load()
            except SetupError as error:  # A partly written file will change again.
                log.warning("the TLS files changed, but the previous ones remain in use: %s", error)
                return None
            log.info("the TLS files changed and were reloaded")
            return self.current

    def _read_signatures(self) -> list[tuple[int, int, int]]:
        """Return values that change when a file is rewritten, or replaced as Kubernetes replaces a Secret's."""
        signatures = []
        for path in self._paths:
            with suppress(OSError):
                status = os.stat(path)
                signatures.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return signatures


def read_pem(path: Path | str) -> bytes:
    """Return the content of the file `path`. Raises SetupError if it is unreadable or not PEM."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise SetupError(f"{path} is not a PEM file")
    return content

"""Atomic file writes."""

import os
import threading
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` through a temporary file, so that a kill never leaves a partial file."""
    temporary_path = path.with_name(f".{os.getpid()}-{threading.get_ident()}.partial")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)

"""The cache directory, which holds converted weights and search results."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def get_cache_directory() -> Path:
    """Return FOLDCUT_CACHE, or else the user's cache directory, as an absolute path."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FOLDCUT_CACHE") or user_cache_path("foldcut")).absolute()


def trim_cache(files: Iterable[Path], max_bytes: float) -> None:
    """Delete the least recently modified of `files` until the rest fit in `max_bytes`. Safe across processes."""
    entries = []
    for path in files:
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)

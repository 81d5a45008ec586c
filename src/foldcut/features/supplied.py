"""The features that the user supplies: with the chain, as an alignment, or in a --profiles directory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from foldcut.core.chain import Chain
from foldcut.core.features import Features
from foldcut.core.limits import MAX_FILE_BYTES, build_size_limit_error
from foldcut.core.text import to_file_stem
from foldcut.errors import InputError
from foldcut.io.streams import decompress

from .alignment import read_a3m
from .readers import read_distances, read_feat, read_hhm, read_pssm, validate_features
from .store import read_npz

# In order of precedence: a program's direct output overrides what is derived from an alignment.
_READERS: dict[str, Callable[[bytes, str], Features]] = {
    ".pssm": read_pssm,
    ".hhm": read_hhm,
    ".distances.txt": read_distances,
    ".feat": read_feat,
    ".a3m": read_a3m,
    ".npz": read_npz,
}


def load_supplied_features(chain: Chain, alignment: bytes, directory: Path | None) -> Features:
    """Return the features attached to `chain`, completed from its A3M `alignment` and from files in `directory`."""
    with _prefix_errors("supplied features"):
        features = validate_features(chain.features, chain.sequence)
    for suffix, reader in _READERS.items():
        if directory and (path := _find_file(directory, chain, suffix)):
            with _prefix_errors(str(path)):
                if path.stat().st_size > MAX_FILE_BYTES:
                    raise build_size_limit_error(MAX_FILE_BYTES)
                features = features.fill_missing(reader(decompress(path.read_bytes(), MAX_FILE_BYTES), chain.sequence))
        if suffix == ".a3m" and alignment:
            with _prefix_errors("alignment"):
                features = features.fill_missing(read_a3m(alignment, chain.sequence))
    return features


def _find_file(directory: Path, chain: Chain, suffix: str) -> Path | None:
    ids = [f"{chain.id}_{chain.name}", chain.id] if chain.name else [chain.id]
    stems = [stem for id in ids for stem in (id, to_file_stem(id)) if "/" not in stem]
    paths = (directory / f"{stem}{suffix}{compression}" for stem in stems for compression in ("", ".gz"))
    return next(filter(os.path.lexists, paths), None)


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{prefix}: {error}") from None

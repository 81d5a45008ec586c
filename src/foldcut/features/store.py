"""Feature files: `ID.npz`, with the arrays `profile` and `distances`, and where each part came from."""

import io
import zipfile
import zlib
from typing import Any

import numpy as np

from foldcut.core.features import Features
from foldcut.core.limits import MAX_FILE_BYTES, build_size_limit_error
from foldcut.errors import InputError

from .readers import validate_features

FILE_FORMAT = 1


def to_npz_bytes(features: Features, sequence: str) -> bytes:
    """Return the content of a feature file that holds `features`, their sources and `sequence`."""
    arrays: dict[str, Any] = {"profile": features.profile, "distances": features.distances}
    stream = io.BytesIO()
    present = {name: values for name, values in arrays.items() if values is not None}
    np.savez(stream, format=FILE_FORMAT, sequence=sequence, sources=list(features.sources.items()), **present)
    return stream.getvalue()


def read_npz(content: bytes, sequence: str) -> Features:
    """Return the features of `sequence` from the feature file `content`, which needs only one of the two arrays."""
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
            raise build_size_limit_error(MAX_FILE_BYTES)
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            if arrays.get("format", FILE_FORMAT) > FILE_FORMAT:
                raise InputError(f"format {arrays['format']} is above {FILE_FORMAT}; upgrade to a newer foldcut")
            profile, distances = (
                arrays[name].astype(np.float32) if name in arrays else None for name in ("profile", "distances")
            )
            sources = dict(arrays["sources"].tolist()) if "sources" in arrays else {}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, EOFError) as error:
        raise InputError(f"not a readable .npz file: {error}") from None
    if profile is None and distances is None:
        raise InputError("the file has neither a `profile` nor a `distances` array")
    return validate_features(Features(profile, distances, sources), sequence)

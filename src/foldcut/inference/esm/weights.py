"""Downloads ESM-2's weights, verifies them, and converts them once for all processes on the machine."""

import errno
import logging
import os
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib

from foldcut.core.arrays import Bools
from foldcut.errors import SetupError
from foldcut.inference.cache import get_cache_directory
from foldcut.inference.cards import compute_sha256

_FILES = ("config.json", "model.safetensors")
_GRAPH_VERSION = 2  # raise it when graph.py changes, so that old conversions are not used
_READ_CHUNK_SIZE = 2**19
_STORAGE_ERRNOS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT)
_REVISIONS = {"facebook/esm2_t30_150M_UR50D": "a695f6045e2e32885fa60af20c13cb35398ce30c"}
"""The hub's commit that the shipped models were trained on, which a later upload cannot change."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """One size of ESM-2."""

    repository: str
    sha256: str
    """The SHA-256 hex digest of model.safetensors."""


def fetch_checkpoint(repository: str, directory: Path | None) -> tuple[Path, Path]:
    """Return the paths of the config and the weights of `repository`, in `directory` or else from Hugging Face."""
    if directory is not None:
        if missing := [name for name in _FILES if not (directory / name).is_file()]:
            raise SetupError(f"--esm-dir {directory} lacks {' and '.join(missing)} of {repository}")
        return directory / _FILES[0], directory / _FILES[1]
    config, weights = (_download_file(repository, name) for name in _FILES)
    return config, weights


def fetch_verified_weights(checkpoint: Checkpoint, directory: Path | None) -> Path:
    """Return the path of the weights of `checkpoint`, from `directory` or Hugging Face, after checking their digest."""
    _, path = fetch_checkpoint(checkpoint.repository, directory)
    if compute_sha256(path) != checkpoint.sha256:
        raise SetupError(f"{path} fails its checksum: it is damaged, or is not {checkpoint.repository}")
    return path


def _download_file(repository: str, name: str) -> Path:
    """Return the path of a hub file, which is downloaded into FOLDCUT_CACHE if that is set, or else the hub's cache.

    A copy that is already in either of them is used.
    """
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    revision, is_redirected = _REVISIONS.get(repository), bool(os.environ.get("FOLDCUT_CACHE"))
    hub_cache = get_cache_directory() / "hub" if is_redirected else Path(constants.HF_HUB_CACHE)
    for cache in (hub_cache, constants.HF_HUB_CACHE):
        with suppress(OSError):  # an unreadable cache has no usable copy
            if isinstance(path := try_to_load_from_cache(repository, name, cache, revision), str):
                return Path(path)
    if is_redirected:  # the hub's Xet client keeps files of its own, by default in the home directory
        os.environ.setdefault("HF_XET_CACHE", str(hub_cache / "xet"))
    try:
        hub_cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=hub_cache).close()
    except OSError as error:
        raise _build_storage_error(hub_cache, error) from None
    try:
        return Path(hf_hub_download(repository, name, revision=revision, cache_dir=hub_cache))
    except Exception as error:  # the hub client passes on errors of several libraries
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
            raise _build_storage_error(hub_cache, error) from None
        raise SetupError(
            f"ESM-2's weights could not be downloaded ({type(error).__name__}). Connect to huggingface.co once, "
            f"or copy {' and '.join(_FILES)} from https://huggingface.co/{repository} into a directory "
            "and name it with --esm-dir or FOLDCUT_ESM_DIR"
        ) from None


def _build_storage_error(directory: Path, error: OSError) -> SetupError:
    return SetupError(f"ESM-2 cannot be written to {directory} ({error}); set FOLDCUT_CACHE to a writable directory")


def convert_checkpoint(checkpoint: Checkpoint, head_mask: Bools, directory: Path | None, *, int8: bool) -> Path:
    """Return the path of `checkpoint` as a cached ONNX graph, quantized if `int8`, converting it if necessary.

    `head_mask` (layers x heads) marks the attention heads to materialize. The weights come from `directory`, or else
    from Hugging Face, and are needed again only if the cached graph is damaged.
    """
    variant = f"{zlib.crc32(head_mask.tobytes()):08x}-{'int8' if int8 else 'float'}-v{_GRAPH_VERSION}"
    path = get_cache_directory() / "esm" / f"{checkpoint.sha256[:16]}-{variant}.onnx"
    if not _has_valid_checksum(path):
        from filelock import FileLock

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _has_valid_checksum(path):
                    _write_graph(checkpoint, head_mask, directory, path, int8)
        except OSError as error:
            raise _build_storage_error(path.parent, error) from None
    return path


def _has_valid_checksum(path: Path) -> bool:
    try:
        return path.with_suffix(".crc").read_bytes() == _compute_checksum(path)
    except OSError:
        return False


def _compute_checksum(path: Path) -> bytes:
    """Return the CRC-32 of the graph at `path` and its weights. SHA-256 would slow start-up."""
    crc, buffer = 0, memoryview(bytearray(_READ_CHUNK_SIZE))
    for part in (path, path.with_suffix(".data")):
        with part.open("rb", buffering=0) as stream:
            while size := stream.readinto(buffer):
                crc = isal_zlib.crc32(buffer[:size], crc)
    return b"%08x" % crc


def _write_graph(checkpoint: Checkpoint, head_mask: Bools, directory: Path | None, path: Path, int8: bool) -> None:
    import onnx
    from safetensors import safe_open

    from .graph import build_graph

    data, checksum = path.with_suffix(".data"), path.with_suffix(".crc")
    if checksum.exists():
        log.warning("%s is damaged, so ESM-2 is converted again", data)
    with safe_open(fetch_verified_weights(checkpoint, directory), "np") as weights:
        graph = build_graph(weights.get_tensor, head_mask, int8=int8)
    # The checksum appears last, so a conversion that is killed leaves nothing that looks finished.
    for stale in (checksum, path, data):
        stale.unlink(missing_ok=True)
    onnx.save_model(graph, path, "protobuf", save_as_external_data=True, location=data.name)
    data.chmod(path.stat().st_mode)
    checksum.write_bytes(_compute_checksum(path))

"""Keeps a run or a server on the models that it started with, even if their directory is exported to again."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from foldcut.core.config import RuntimeConfig
from foldcut.errors import SetupError

from .cards import LIBRARY_FILE, get_export_times, load_card


@contextmanager
def snapshot_models(runtime: RuntimeConfig) -> Iterator[RuntimeConfig]:
    """Yield `runtime` with temporary copies of its models and reference library, for restarted workers to load."""
    if not (runtime.model_dir or runtime.library):
        yield runtime
        return
    with tempfile.TemporaryDirectory(prefix="foldcut-") as snapshot_directory:
        if runtime.model_dir:
            copy = _copy_files(
                runtime.model_dir, _list_model_files(runtime.model_dir), Path(snapshot_directory, "models")
            )
            runtime = replace(runtime, model_dir=copy)
        if runtime.library:
            runtime = replace(
                runtime, library=_copy_files(runtime.library, [LIBRARY_FILE], Path(snapshot_directory, "library"))
            )
        yield runtime


def abort_on_model_change[Output](outputs: Iterable[Output], runtime: RuntimeConfig) -> Iterator[Output]:
    """Yield `outputs`, but raise SetupError once the models of `runtime` change, so that versions are never mixed.

    This is for workers on other machines, which cannot read a snapshot.
    """
    export_times = get_export_times(runtime.model_dir)
    for output in outputs:
        if get_export_times(runtime.model_dir) != export_times:
            raise SetupError(f"--model-dir {runtime.model_dir} was exported to during the run; start it again")
        yield output


def _list_model_files(directory: Path) -> list[str]:
    names = []
    for card in directory.glob("*.json"):
        names.append(card.name)
        with suppress(SetupError):  # if that model is needed, loading it reports the error
            names += load_card(card.stem, directory).files
    return names


def _copy_files(directory: Path, names: list[str], copy: Path) -> Path:
    """Copy the files `names` from `directory` and return `copy`; if it has none, return `directory`, for the error."""
    paths = [path for path in directory.glob("*") if path.name in names]
    if not paths:
        return directory
    try:
        copy.mkdir()
        for path in paths:
            shutil.copyfile(path, copy / path.name)
    except OSError as error:
        raise SetupError(f"{directory} cannot be copied to {copy}: {error.strerror}; set TMPDIR") from None
    return copy

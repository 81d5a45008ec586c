"""Profile searches with psiblast and hhblits, against the operator's databases."""

import glob
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from foldcut.core.config import Databases
from foldcut.core.features import Features
from foldcut.core.limits import MIB
from foldcut.errors import InputError, SearchError, SetupError
from foldcut.inference.cache import get_cache_directory, trim_cache
from foldcut.io.files import write_atomically

from .alignment import read_a3m
from .readers import read_hhm, read_pssm
from .store import read_npz, to_npz_bytes

_PSIBLAST = ("-num_iterations", "3", "-evalue", "0.001", "-inclusion_ethresh", "0.001", "-save_pssm_after_last_round")
_HHBLITS = ("-n", "3", "-e", "0.001", "-cpu", "1", "-v", "1")
_POLL_SECONDS = 0.05


class ProfileSearcher:
    """Runs profile searches, with a concurrency limit and a least-recently-used cache on disk."""

    def __init__(self, databases: Databases) -> None:
        """Raise SetupError if one of `databases`, its search program or the cache directory is unavailable."""
        self.databases = databases
        self._signatures = {}
        if databases.blast:
            self._signatures["psiblast"] = _compute_database_signature(
                "psiblast", "ncbi-blast+", databases.blast, (".pin", ".pal")
            )
        if databases.hhblits:
            self._signatures["hhblits"] = _compute_database_signature(
                "hhblits", "hhsuite", databases.hhblits, ("_cs219.ffindex",)
            )
        self._cache = get_cache_directory() / "searches"
        try:
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds users' sequences
        except OSError as error:
            raise SetupError(f"searches cannot be cached in {self._cache} ({error}); set FOLDCUT_CACHE") from None

    def complete_features(
        self, features: Features, sequence: str, cancelled: threading.Event | None = None
    ) -> Features:
        """Return `features` plus the missing profile parts that searches for `sequence` supply.

        Raises SearchError if a search fails, times out, or is aborted by setting `cancelled`.
        """
        cancelled = cancelled or threading.Event()
        if "psiblast" in self._signatures and "pssm" in features.missing:
            features = features.fill_missing(self._search_with_cache("psiblast", sequence, cancelled))
        if "hhblits" in self._signatures and features.missing - {"distances"}:
            features = features.fill_missing(self._search_with_cache("hhblits", sequence, cancelled))
        return features

    def _search_with_cache(self, program: str, sequence: str, cancelled: threading.Event) -> Features:
        search = self._run_psiblast if program == "psiblast" else self._run_hhblits
        query = f"{self._signatures[program]} {_PSIBLAST} {_HHBLITS} {sequence}"
        key = hashlib.sha256(query.encode()).hexdigest()
        path = self._cache / key[:2] / f"{key}.npz"
        with suppress(FileNotFoundError, InputError):
            features = read_npz(path.read_bytes(), sequence)
            with suppress(OSError):  # the entry may belong to another user
                os.utime(path)
            return features
        try:
            with self._acquire_slot(cancelled), tempfile.TemporaryDirectory(prefix="foldcut-") as directory:
                Path(directory, "query.fasta").write_text(f">query\n{sequence}\n")
                features = search(sequence, Path(directory), cancelled)
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, to_npz_bytes(features, sequence))
            trim_cache(self._cache.glob("*/*.npz"), self.databases.cache_mib * MIB)
        except (InputError, OSError) as error:
            raise SearchError(f"{program} gave no usable result: {error}") from None
        return features

    def _run_psiblast(self, sequence: str, directory: Path, cancelled: threading.Event) -> Features:
        files = ["-query", "query.fasta", "-out", os.devnull, "-out_ascii_pssm", "query.pssm"]
        # BLAST takes a space for the start of another database's name, unless it is quoted.
        self._run_program(["psiblast", "-db", f'"{self.databases.blast}"', *files, *_PSIBLAST], directory, cancelled)
        if (path := directory / "query.pssm").exists():
            return read_pssm(path.read_bytes(), sequence, "psiblast")
        # With no hit there is no file, and the result is the single-sequence profile.
        return Features(read_a3m(f">query\n{sequence}".encode(), sequence).profile, None, {"pssm": "psiblast"})

    def _run_hhblits(self, sequence: str, directory: Path, cancelled: threading.Event) -> Features:
        files = ["-i", "query.fasta", "-o", os.devnull, "-oa3m", "query.a3m", "-ohhm", "query.hhm"]
        self._run_program(["hhblits", "-d", str(self.databases.hhblits), *files, *_HHBLITS], directory, cancelled)
        hmm = read_hhm((directory / "query.hhm").read_bytes(), sequence, "hhblits")
        return hmm.fill_missing(read_a3m((directory / "query.a3m").read_bytes(), sequence, "hhblits"))

    def _run_program(self, command: list[str], directory: Path, cancelled: threading.Event) -> None:
        log, deadline = directory / "log", time.monotonic() + self.databases.timeout
        environment = os.environ | {"BLAST_USAGE_REPORT": "false"}  # BLAST would report each run to NCBI
        with (
            log.open("wb") as stream,
            subprocess.Popen(
                command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            ) as process,
        ):
            try:
                while process.poll() is None:
                    _sleep_unless_cancelled(cancelled)
                    if time.monotonic() > deadline:
                        raise SearchError(f"{command[0]} exceeded the search timeout of {self.databases.timeout:g} s")
            finally:
                _kill_process_tree(process)
        if process.returncode:
            log_tail = " ".join(log.read_text(errors="replace").split())[-300:]
            raise SearchError(f"{command[0]} failed with status {process.returncode}: {log_tail}")

    @contextmanager
    def _acquire_slot(self, cancelled: threading.Event) -> Iterator[None]:
        """Hold one of `max_searches` slots. They are lock files, so the limit applies across processes."""
        while True:
            for number in range(self.databases.max_searches):
                try:
                    lock = FileLock(self._cache / f"slot-{number}.lock").acquire(blocking=False)
                except Timeout:
                    continue
                with lock:
                    yield
                return
            _sleep_unless_cancelled(cancelled)


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill `process` and its descendants: Debian's hhblits is a wrapper script."""
    if process.poll() is None:
        root = psutil.Process(process.pid)
        for member in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _sleep_unless_cancelled(cancelled: threading.Event) -> None:
    if cancelled.wait(_POLL_SECONDS):
        raise SearchError("the search was cancelled")


def _compute_database_signature(program: str, package: str, database: Path, index_suffixes: tuple[str, ...]) -> str:
    """Return the cache key of `database`: its files' paths, sizes and modification times."""
    if not shutil.which(program):
        raise SetupError(f"{program} is not on PATH; on Debian it is in the package {package}")
    indexes = [f"{database}{suffix}" for suffix in index_suffixes]
    if not any(map(os.path.exists, indexes)):
        raise SetupError(f"{database} is not a {program} database: there is no {' or '.join(indexes)}")
    files = sorted(filter(os.path.isfile, glob.glob(f"{glob.escape(str(database))}[._]*")))
    return repr([program, *((file, os.path.getsize(file), os.path.getmtime(file)) for file in files)])

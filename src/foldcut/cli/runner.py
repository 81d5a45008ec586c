"""Runs the pipeline for a command, with messages and a progress bar on standard error."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from foldcut.core.envelope import Envelope
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.errors import InputError, SetupError
from foldcut.io import format_detection
from foldcut.io.discovery import SourceFinder
from foldcut.io.streams import open_stream
from foldcut.options import RunOptions
from foldcut.output.resume.previous_table import SourceChecks
from foldcut.run.backends import get_backend
from foldcut.run.invocation import Invocation
from foldcut.run.pipeline import BatchCallback, run_pipeline

from .common import log
from .flags import build_options

_SERVER_CONNECT_TIMEOUT = 10.0  # seconds


def parse_options(arguments: dict[str, Any], **overrides: Any) -> RunOptions:
    """Return the options in a command's parsed `arguments` and in `overrides`. `--chain A,B` is two chains."""
    chains = tuple(name.strip() for names in arguments["chains"] for name in names.split(","))
    return build_options(RunOptions, arguments, chains=chains, **overrides)


class CommandRunner(Invocation):
    """One command's `inputs` and `options`. Its `output` file may be neither an input nor any other protein data."""

    def __init__(
        self, inputs: tuple[str, ...], options: RunOptions, output: Path | None = None, **job_fields: Any
    ) -> None:
        self._input_names, self._run_options = inputs, options
        self._output_stat = output.stat() if output and output.is_file() else None
        if output:
            _check_output_is_not_protein_data(output)
        for name in filter(os.path.exists, inputs):
            self._check_input_is_not_output(name, os.stat(name))
        super().__init__(inputs, options.build_job(**job_fields))

    def find_sources(self, *, unique_ids: bool = True) -> Iterator[Source]:
        """Yield the sources, with `unique_ids` as in `iter_sources`. A short word is a mistyped path, not a peptide."""
        on_file = self._check_input_is_not_output if self._output_stat else None
        return self.iter_sources(SourceFinder(accept_peptides=False, on_file=on_file), unique_ids=unique_ids)

    def get_library_id(self) -> str | None:
        """Return the id of the reference library here or on the servers, or None if the job classifies nothing."""
        runtime = self.job.runtime
        if not self.job.options.needs_superfamilies:
            return None
        if not runtime.servers:
            from foldcut.annotate.superfamily.classifier import get_library_id

            return get_library_id(runtime)
        from foldcut.client import Client

        with Client(runtime.servers, runtime.tls, retry_for=_SERVER_CONNECT_TIMEOUT) as client:
            return " ".join(sorted({info["library"] for info in client.info().values() if "library" in info}))

    def build_source_checks(self) -> SourceChecks:
        """Return the functions by which a resumed run compares a source with its previous entry."""
        get_label = functools.cache(get_backend(self.job.runtime).get_method_label)
        return SourceChecks(
            lambda source: get_label(self.job.get_method_spec(source.is_structure).name),
            self.domain_writer.compute_files_digest if self.domain_writer else lambda _: "",
        )

    def iter_envelopes[Other](
        self, items: Iterable[Source | Other], *, show_bar: bool = True, on_batch_end: BatchCallback = None
    ) -> Generator[Envelope | Other]:
        """Yield an envelope for each source in `items`, after logging its messages and writing its domain files.

        Other items are passed through. `show_bar` allows a progress bar, and `on_batch_end` is called after each batch.
        """
        if self.job.runtime.servers:
            from foldcut.remote.connection import Connection

            with contextlib.closing(Connection(self.job.runtime.servers, self.job.runtime.tls)) as connection:
                connection.wait_for_any_server(_SERVER_CONNECT_TIMEOUT)
        outputs = run_pipeline(items, self.job, self._run_options.jobs, self._run_options.scheduler, on_batch_end)
        with contextlib.closing(outputs):
            for item in self._show_progress(outputs) if show_bar and sys.stderr.isatty() else outputs:
                if isinstance(item, Envelope):
                    _log_messages(item.results)
                    if self.domain_writer:
                        self.domain_writer.write(item)
                yield item

    def _check_input_is_not_output(self, name: str, stat: os.stat_result) -> None:
        if self._output_stat and os.path.samestat(stat, self._output_stat):
            raise SetupError(f"{name} is both an input and the output")

    def _show_progress[Other](self, outputs: Iterator[Other]) -> Iterator[Other]:
        # The bar waits for a second result: one input needs none, and a first download draws its own.
        yield from islice(outputs, 1)
        if (second := next(outputs, None)) is None:
            return
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.MofNCompleteColumn(), "inputs", progress.TimeRemainingColumn()
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None, completed=1)

            def count_sources() -> None:
                bar.update(task, total=sum(1 for _ in SourceFinder().find_sources(self._input_names)))

            if all(map(_is_countable, self._input_names)):
                threading.Thread(target=count_sources, daemon=True).start()
            for item in chain([second], outputs):
                bar.advance(task)
                yield item


def _log_messages(results: list[Result]) -> None:
    for result in results:
        if result.error:
            log.error("%s", result.error)
        for note in result.notes:
            log.warning("%s: %s", result.label, note)


def _is_countable(name: str) -> bool:
    """Return whether the input `name` can be counted without consuming a pipe or decompressing an archive twice."""
    is_compressed_archive = (
        not name.endswith(".tar")
        and format_detection.has_protein_suffix(name)
        and not format_detection.split_file_name(name)[1]
    )
    return os.path.isdir(name) or (os.path.isfile(name) and not is_compressed_archive)


def _check_output_is_not_protein_data(output: Path) -> None:
    """Raise SetupError if `output` is protein data: `-o models/*.pdb` would overwrite the first structure."""
    head = b""
    with contextlib.suppress(InputError, OSError):
        if output.is_file():
            with output.open("rb") as stream:
                head = open_stream(stream).head
    is_input = format_detection.is_structure_header(head, strict=True) or head.lstrip().startswith(b">")
    if is_input or format_detection.is_tar_header(head) or format_detection.has_protein_suffix(output.name):
        raise SetupError(f"-o {output} is a structure, a FASTA file or an archive, by its name or its content")

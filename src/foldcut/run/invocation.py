"""What every entry point does around the pipeline: discover the sources, and write the domain files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldcut.core.envelope import Envelope
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.fragments.grouping import group_fragments, warn_about_fragments
from foldcut.io.deduplication import assign_aliases
from foldcut.io.discovery import Inputs, SourceFinder, discover_sources
from foldcut.output.domain_directory import DomainFileWriter

from .job import JobConfig


class Invocation:
    """One call of the Python API or of the command line, which runs `job` on `inputs`."""

    def __init__(self, inputs: Inputs, job: JobConfig) -> None:
        self._inputs, self.job = inputs, job
        self.domain_writer = None
        if directory := job.options.write_domains:
            input_items: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
            self.domain_writer = DomainFileWriter(Path(directory), input_items)
            if self.domain_writer.has_previous_files:
                self._check_previous_files(self.domain_writer, input_items)
            self.job = replace(job, domain_files=True)

    def iter_sources(self, finder: SourceFinder | None = None, *, unique_ids: bool = True) -> Iterator[Source]:
        """Yield the sources that `finder` discovers. Without `unique_ids`, two domains may get the same id."""
        sources = discover_sources(self._inputs, finder, with_pae=self.job.options.needs_groups)
        sources = group_fragments(sources) if self.job.options.join_fragments else warn_about_fragments(sources)
        return assign_aliases(sources) if unique_ids else sources

    def iter_results(self, envelopes: Iterable[Envelope]) -> Iterator[Result]:
        """Yield the results in `envelopes`, each after its domain files have been written."""
        for envelope in envelopes:
            if self.domain_writer:
                self.domain_writer.write(envelope)
            yield from envelope.results

    def _check_previous_files(self, writer: DomainFileWriter, inputs: Sequence[Any]) -> None:
        """Raise SetupError for a conflicting domain file before any file is replaced.

        A pipe or an iterator can be read only once, so its sources are checked when their files are written.
        """
        paths = [item for item in inputs if isinstance(item, str | os.PathLike)]
        if len(paths) == len(inputs) and all(os.path.isfile(path) or os.path.isdir(path) for path in paths):
            sources = SourceFinder().find_sources(paths)
            for source in assign_aliases(group_fragments(sources) if self.job.options.join_fragments else sources):
                writer.find_previous_files(source)

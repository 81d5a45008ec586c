"""`foldcut predict`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click

from foldcut.errors import SetupError
from foldcut.options import RunOptions
from foldcut.output.formats import FORMATS

from .common import EXIT_INPUT_FAILED, inputs_argument
from .flags import NEW_FILE, GroupedCommand, add_flags

_EXAMPLES = """\b
Examples:
  foldcut predict model.cif --format domains        a row for each domain
  foldcut predict proteins.fasta                    a row for each sequence
  foldcut predict kinase.pdb --chain A --domains 1  a fixed number of domains
  foldcut predict models/ --write-domains out/ --min-plddt 70
  foldcut predict model.cif --write-domains out/ --domain-format fasta --flank 5
  foldcut predict human.tar --join-fragments --format domains -o h.tsv --resume
"""
_FORMATS_HELP = "; ".join(f"{format.name}: {format.summary}" for format in FORMATS.values()) + "."


@click.command(cls=GroupedCommand, epilog=_EXAMPLES)
@inputs_argument
@click.option("--output", "-o", type=NEW_FILE, help="Write the table to this file instead of standard output.")
@click.option("--format", type=click.Choice(list(FORMATS)), default="tsv", show_default=True, help=_FORMATS_HELP)
@click.option("--resume", is_flag=True, help="Reuse the rows that a previous run wrote to -o.")
@click.option("--boundaries", is_flag=True, help="Add each residue's boundary probability to jsonl.")
@add_flags(RunOptions)
def predict(
    inputs: tuple[str, ...], output: Path | None, format: str, resume: bool, boundaries: bool, **arguments: Any
) -> None:
    """Print the domains of each protein chain.

    An INPUT is a PDB, mmCIF or Foldcomp file; a file of sequences, such as FASTA; a pasted sequence; a directory; a tar
    or zip archive; a Foldcomp database; a file that lists paths; or - for standard input. Files may be compressed.
    """
    from foldcut.output.resume.settings import build_resume_settings
    from foldcut.output.writer import FileTableWriter, TableWriter

    from .runner import CommandRunner, parse_options

    table_format = FORMATS[format]
    options = parse_options(
        arguments, details=boundaries, annotate=table_format.lists_domains, alternatives=format == "jsonl"
    )
    output = None if output == Path("-") else output
    to_file = output is not None and (output.is_file() or not output.exists()) and not output.match("/dev/std*")
    if resume and not to_file:
        raise SetupError("--resume needs -o FILE")
    if boundaries and format != "jsonl":
        raise SetupError("--boundaries needs --format jsonl")
    if (options.min_confidence or options.min_plddt) and not (table_format.lists_domains or options.write_domains):
        raise SetupError("--min-confidence and --min-plddt filter domains: add --format domains, or --write-domains")
    if options.library and not (table_format.lists_domains and options.names):
        raise SetupError("--library is used to classify domains: add --format domains, jsonl or gff3")

    runner = CommandRunner(inputs, options, output if to_file else None, table_format=format, digests=to_file)
    job = runner.job
    items: Any = runner.find_sources(unique_ids=format != "tsv" or bool(options.write_domains))
    with contextlib.ExitStack() as stack:
        table: TableWriter
        if output and to_file:
            settings = build_resume_settings(job.options, job.runtime, table_format, runner.get_library_id())
            table = FileTableWriter(output, table_format, settings, resume=resume)
            if resume:
                items = table.reuse_rows(items, runner.build_source_checks())
        else:
            table = TableWriter(stack.enter_context(output.open("ab")) if output else sys.stdout.buffer, table_format)
        stack.callback(table.close)
        show_bar = bool(output) or not sys.stdout.isatty()  # Rows on a terminal already show progress.
        for item in stack.enter_context(
            contextlib.closing(runner.iter_envelopes(items, show_bar=show_bar, on_batch_end=table.flush))
        ):
            table.write(item)
        table.finish()
    if table.failed_count:
        sys.exit(EXIT_INPUT_FAILED)

"""`foldcut cluster`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from foldcut.annotate.clustering_options import NON_CLUSTER_OPTIONS
from foldcut.errors import SetupError
from foldcut.options import RunOptions

from .common import EXIT_INPUT_FAILED, inputs_argument, log
from .flags import NEW_FILE, GroupedCommand, add_flags

if TYPE_CHECKING:
    from foldcut.core.result import Result

_EXAMPLES = """\b
Examples:
  foldcut cluster models/ -o families.tsv
  foldcut cluster human.tar --join-fragments --min-plddt 70 -o families.tsv.gz
"""


@click.command(cls=GroupedCommand, epilog=_EXAMPLES)
@inputs_argument
@click.option("--output", "-o", type=NEW_FILE, help="Write the table here, and not to standard output.")
@add_flags(RunOptions, exclude=NON_CLUSTER_OPTIONS)
def cluster(inputs: tuple[str, ...], output: Path | None, **arguments: Any) -> None:
    """Group the inputs' domains into families, whether or not they have a superfamily.

    It prints the domain table with two more columns, `cluster` and `representative`, for up to 200,000 domains.
    """
    from xopen import xopen

    from foldcut.annotate.clustering import CLUSTER_FIELDS, cluster_results
    from foldcut.io.tsv import format_tsv_line
    from foldcut.output.formats.native import format_record

    from .runner import CommandRunner, parse_options

    output = None if output == Path("-") else output
    runner = CommandRunner(inputs, parse_options(arguments, annotate=True, alternatives=False), output)
    if output and not output.absolute().parent.is_dir():
        raise SetupError(f"cannot write --output {output}: the directory {output.parent} does not exist")
    failure_flags: set[bool] = set()

    def iter_results() -> Iterator[Result]:
        for envelope in runner.iter_envelopes(runner.find_sources()):
            failure_flags.update(result.error is not None for result in envelope.results)
            yield from envelope.results

    records = cluster_results(iter_results())
    if failure_flags == {True}:
        log.error("no input succeeded, so no table was written")
    else:
        with xopen(output or "-", "wb", threads=0) as stream:
            stream.write(format_tsv_line(CLUSTER_FIELDS).encode())
            stream.writelines(format_record(record, CLUSTER_FIELDS).encode() for record in records)
    if True in failure_flags:
        sys.exit(EXIT_INPUT_FAILED)

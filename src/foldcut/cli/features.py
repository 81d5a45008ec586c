"""`foldcut features`."""

import sys
from pathlib import Path
from typing import Any

import click

from foldcut.options import SEGMENTATION_GROUPS, RunOptions

from .common import EXIT_INPUT_FAILED, inputs_argument, log
from .flags import NEW_DIRECTORY, GroupedCommand, add_flags


@click.command(cls=GroupedCommand)
@inputs_argument
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="Write ID.npz files to this directory.")
@add_flags(RunOptions, exclude=(*SEGMENTATION_GROUPS, "library"))
def features(inputs: tuple[str, ...], output: Path, **arguments: Any) -> None:
    """Write DistDom's inputs for each sequence: the L x 73 profile and the L x L distance map."""
    from foldcut.core.text import to_file_stem
    from foldcut.features.store import to_npz_bytes
    from foldcut.io.files import write_atomically

    from .runner import CommandRunner, parse_options

    runner = CommandRunner(inputs, parse_options(arguments), features_only=True)
    output.mkdir(parents=True, exist_ok=True)
    md5_by_name: dict[str, str] = {}
    has_failed = False
    envelopes = runner.iter_envelopes(runner.find_sources(unique_ids=False))
    for result in runner.iter_results(envelopes):
        name = to_file_stem(result.full_id) + ".npz"
        if result.chain is None or result.error:
            has_failed = True
        elif md5_by_name.setdefault(name, result.chain.sequence_md5) != result.chain.sequence_md5:
            log.error("%s: %s was already written for another sequence; use distinct ids", result.source.label, name)
            has_failed = True
        else:
            write_atomically(output / name, to_npz_bytes(result.chain.features, result.chain.sequence))
    if has_failed:
        sys.exit(EXIT_INPUT_FAILED)

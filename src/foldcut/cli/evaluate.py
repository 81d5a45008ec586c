"""`foldcut evaluate`."""

import json
import math
from pathlib import Path

import click

from .flags import FILE


@click.command()
@click.argument("truth", type=FILE)
@click.argument("predicted", type=FILE, nargs=-1, required=True)
@click.option("--intervals", is_flag=True, help="Give every metric its 95% bootstrap interval.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object for each PREDICTED.")
def evaluate(truth: Path, predicted: tuple[Path, ...], intervals: bool, as_json: bool) -> None:
    """Score predicted domains against the true ones.

    TRUTH has the columns id, chopping (in 1-based positions) and sequence. PREDICTED is a table from
    `foldcut predict`, or any with id and chopping. A .jsonl made with --boundaries also gets the DistDom
    paper's metrics. Each later PREDICTED gets its paired IoU difference from the first.

    If TRUTH has the column uniprot_chopping, uniprot_found is the fraction of those curated domains that a
    predicted domain matches with an IoU of at least 0.6. With ted_chopping, ted_uniprot_found is the same for TED.
    """
    from foldcut.evaluation.tables import summarise_tables

    for path, summary in zip(predicted, summarise_tables(truth, list(predicted), intervals=intervals), strict=True):
        rounded = {name: None if math.isnan(value) else round(value, 3) for name, value in summary.items()}
        text = " ".join(f"{name}={'nan' if value is None else format(value, 'g')}" for name, value in rounded.items())
        click.echo(json.dumps(rounded) if as_json else f"{path}\n  {text}")

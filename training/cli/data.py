"""The commands that prepare training data."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from foldcut.cli.flags import COUNT, FILE, NEW_DIRECTORY, NEW_FILE, add_flags
from foldcut.options import ModelOptions

from .models import screen_option

if TYPE_CHECKING:
    from ..dataset import Example


_table_output = click.option("--output", "-o", type=NEW_FILE, required=True, help="The table to write, as NAME.tsv.gz.")
_style_option = click.option(
    "--style",
    type=click.Choice(["ted", "dpam"]),
    help="The source of the proteins' labels. TED's are corrected by the uniprot_chopping and uniprot_names columns, "
    "and are the default for a table that has them.",
)


def _save_table(examples: list[Example], table: Path) -> None:
    from ..dataset import save_examples

    save_examples(examples, table)
    click.echo(f"{table}: {len(examples)} chains", err=True)


@click.command()
@click.argument("structures", type=click.Path(exists=True, path_type=Path))
@click.argument("labels", type=FILE, required=False)
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True)
@click.option("--valid-share", type=click.FloatRange(0, 1), default=0.05, show_default=True, help="A fraction.")
@click.option("--seed", type=int, default=0)
def dataset(structures: Path, labels: Path | None, output: Path, valid_share: float, seed: int) -> None:
    """Build train.tsv.gz and valid.tsv.gz, with their coordinates, from a directory or archive of structures.

    LABELS is a table with id and chopping (in the author's numbers), and optionally chain and cluster; or CATH's
    cath-b-newest-all or cath-domain-boundaries.txt. Without LABELS, the structures are predicted ones, and go with
    their pLDDT into models.tsv.gz, for `structnet --models`, `structures` and `label`.
    """
    from ..data.builder import load_labelled_chains, load_predicted_structures, read_labels, split_train_valid

    if labels:
        parts = split_train_valid(load_labelled_chains(structures, read_labels(labels)), valid_share, seed)
        tables = dict(zip(("train", "valid"), parts, strict=True))
    else:
        tables = {"models": load_predicted_structures(structures)}
    for name, examples in tables.items():
        _save_table(examples, output / f"{name}.tsv.gz")


@click.command()
@click.argument("table", type=FILE)
@_table_output
@_style_option
@click.option("--clean/--as-labelled", default=True, help="Whether to correct and clean the labels, as --style says.")
@click.option("--reviewed-only", is_flag=True, help="Keep only the rows with 1 in the column `reviewed`.")
@click.option("--longest", type=COUNT, default=704, show_default=True, help="A longer chain is cropped.")
@click.option("--seed", type=int, default=0)
@screen_option
def proteins(
    table: Path,
    output: Path,
    style: str | None,
    clean: bool,
    reviewed_only: bool,
    longest: int,
    seed: int,
    screen: Path | None,
) -> None:
    """Prepare whole proteins for seqnet: clean their labels, and apply the disorder filter."""
    from ..disorder_filter import load_disorder_filter
    from ..proteins.preparation import extract_parts, load_proteins

    disorder_filter = load_disorder_filter(screen)
    examples = load_proteins(table, style, clean=clean, reviewed_only=reviewed_only)
    parts = extract_parts(examples, lambda example: [disorder_filter.select_positions(example.sequence)], longest, seed)
    _save_table(parts, output)


@click.command()
@click.argument("table", type=FILE)
@_table_output
@click.option("--longest", type=COUNT, default=800, show_default=True, help="A longer part is cropped.")
@click.option("--seed", type=int, default=0)
def structures(table: Path, output: Path, longest: int, seed: int) -> None:
    """Prepare predicted structures for structnet: split each into its ordered parts by pLDDT.

    The labels are corrected by the uniprot_chopping and uniprot_names columns, if the TABLE has them. If it has no
    labels, every residue is unjudged, so that structnet learns them from a --teacher alone.
    """
    from dataclasses import replace

    from foldcut.methods.heuristics.plddt_mask import find_ordered_parts

    from ..proteins.preparation import extract_parts, load_predicted_structures

    parts = extract_parts(
        load_predicted_structures(table), lambda example: find_ordered_parts(example.chain), longest, seed
    )
    # Without superfamilies the parts are sampled by cluster, and without pLDDT they are not masked a second time.
    _save_table([replace(part, superfamilies="", plddt=None) for part in parts], output)


@click.command()
@click.argument("domains", type=FILE)
@click.argument("proteins", type=FILE)
@_table_output
@_style_option
@click.option("--count", type=COUNT, default=2000, show_default=True)
@click.option("--seed", type=int, default=0)
def constructs(domains: Path, proteins: Path, output: Path, style: str | None, count: int, seed: int) -> None:
    """Generate sequences: repeats and fusions of a table of DOMAINS, with the tails and anchors of whole PROTEINS."""
    from ..dataset import load_examples
    from ..proteins.constructs import SyntheticProteinGenerator
    from ..proteins.preparation import load_proteins

    generator = SyntheticProteinGenerator(
        load_examples(domains, need_coordinates=True), load_proteins(proteins, style), seed
    )
    _save_table(list(generator.generate(count)), output)


@click.command()
@click.argument("models", type=FILE)
@_table_output
@click.option("--min-confidence", type=click.FloatRange(0, 1), default=0.8, show_default=True)
@add_flags(ModelOptions, "model_dir")
def label(models: Path, output: Path, min_confidence: float, model_dir: Path | None) -> None:
    """Label a table of predicted structures with structnet, as more chains to learn from."""
    from dataclasses import replace

    from foldcut import predict_iter

    from ..dataset import load_examples, save_examples

    examples = load_examples(models, need_coordinates=True)
    chains = (example.chain for example in examples)
    labelled = [
        replace(example, labels=result.segmentation.labels(len(example.sequence)), superfamilies="")
        for example, result in zip(examples, predict_iter(chains, model_dir=model_dir), strict=True)
        if result.segmentation and result.segmentation.confidence >= min_confidence
    ]
    save_examples(labelled, output)
    click.echo(f"{output}: {len(labelled)} of {len(examples)} chains, model-labelled", err=True)


@click.command()
@click.argument("table", type=FILE)
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True)
@click.option("--limit", type=COUNT, default=1000, show_default=True, help="Chains, sampled as in training.")
@click.option("--seed", type=int, default=0)
def alignments(table: Path, output: Path, limit: int, seed: int) -> None:
    """Search a table's sequences against themselves with blastp, for `distdom --profiles`."""
    import numpy as np

    from ..dataset import compute_sampling_weights, load_examples
    from ..distdom.alignments import write_self_alignments

    examples = load_examples(table)
    indices = np.random.default_rng(seed).choice(
        len(examples), min(limit, len(examples)), False, compute_sampling_weights(examples)
    )
    write_self_alignments([examples[index] for index in indices], examples, output)


@click.command()
@click.argument("domains", type=FILE)
@click.option("--output", "-o", type=NEW_FILE, required=True, help="The file to write, as NAME.npz.")
@click.option("--each", "homolog_count", type=COUNT, default=2, show_default=True, help="Homologs per cluster.")
@click.option("--seed", type=int, default=0)
def relatives(domains: Path, output: Path, homolog_count: int, seed: int) -> None:
    """Align pairs of a table's domains that share a superfamily, with TM-align, for `namer`."""
    import numpy as np

    from ..dataset import load_examples
    from ..namer.homolog_pairs import align_homologs

    matches = align_homologs(load_examples(domains, need_coordinates=True, keep_near_test=True), homolog_count, seed)
    output.parent.mkdir(parents=True, exist_ok=True)
    np.savez(output, allow_pickle=False, **matches)


COMMANDS = [dataset, proteins, structures, constructs, label, alignments, relatives]

"""The commands that build reference libraries."""

from pathlib import Path

import click

from foldcut.cli.flags import FILE, NEW_DIRECTORY, add_flags
from foldcut.options import ModelOptions


@click.command()
@click.argument("structures", type=click.Path(exists=True, path_type=Path))
@click.argument("labels", type=FILE, required=False)
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="The directory for --library.")
@add_flags(ModelOptions, "model_dir")
def library(structures: Path, labels: Path | None, output: Path, model_dir: Path | None) -> None:
    """Build a reference library from a directory or archive of structures. It needs no training, and no torch.

    LABELS is a table with id and superfamily, and optionally chain, chopping (in the author's numbers; the whole chain
    if there is none) and domain_id; or CATH's cath-b-newest-all or cath-domain-list.txt.

    Without LABELS, STRUCTURES is an existing library's directory, whose domains are embedded again.
    """
    from foldcut.inference.cards import LIBRARY_FILE
    from foldcut.io.files import write_atomically

    from ..data.reference_domains import iter_reference_domains
    from .library import build_library_with_exported_network, iter_stored_domains

    if labels is None and not (structures / LIBRARY_FILE).is_file():
        raise click.UsageError(f"LABELS is required, since {structures} holds no {LIBRARY_FILE}")
    domains = iter_reference_domains(structures, labels) if labels else iter_stored_domains(structures / LIBRARY_FILE)
    built = build_library_with_exported_network(domains, model_dir)
    output.mkdir(parents=True, exist_ok=True)
    write_atomically(output / LIBRARY_FILE, built.to_bytes())
    click.echo(f"{output}: {len(built.ids):,} domains of {len(set(built.superfamilies)):,} superfamilies", err=True)


@click.command()
@click.argument("domains", type=FILE)
@click.option("--valid", type=FILE, multiple=True, required=True, help="Labelled structures to fit the search on.")
@click.option("--title", required=True, help="The start of the library's id, such as cath-4.4-s40.")
@click.option("--cath-tables", type=(FILE, FILE), metavar="NAMES ALIASES", help="Also build the table of names.")
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="The directory for --model-dir.")
@add_flags(ModelOptions, "model_dir")
def reference(
    domains: Path,
    valid: tuple[Path, ...],
    title: str,
    cath_tables: tuple[Path, Path] | None,
    output: Path,
    model_dir: Path | None,
) -> None:
    """Give the namer model the table DOMAINS as its reference library, and fit its search. The network is unchanged.

    The search is fitted without the rows that have near_test 1, which must mark the relatives of the first --valid.
    """
    from foldcut.annotate.superfamily.cath import CATH_TABLE_FILE
    from foldcut.inference.cards import load_card
    from foldcut.io.files import write_atomically

    from .cath_table import build_cath_table
    from .reference import export_reference_library

    export_reference_library(load_card("namer", model_dir), domains, valid, title, output)
    if cath_tables:
        write_atomically(output / CATH_TABLE_FILE, build_cath_table(*cath_tables))


COMMANDS = [library, reference]

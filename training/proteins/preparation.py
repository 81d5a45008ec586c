"""Turns tables of whole proteins into training examples that hold only the residues a served network would get."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from foldcut.core.arrays import Ints
from foldcut.io.tsv import read_rows

from ..dataset import MIN_CHAIN_LENGTH, Example, load_examples
from .cleaning import clean_example, crop_example
from .curated import add_curated_domains

_UNIPROT_COLUMNS = ("uniprot_chopping", "uniprot_names")


def load_proteins(table: Path, style: str | None, *, clean: bool = True, reviewed_only: bool = False) -> list[Example]:
    """Return the whole proteins of `table`.

    Args:
        table: Sequences with automatic labels.
        style: The labels' source, `ted` or `dpam`. None means `ted` if the table has UniProt's columns.
        clean: Whether to correct and clean the labels.
        reviewed_only: Whether to keep only the rows with `reviewed` 1, which are Swiss-Prot's.
    """
    examples = load_examples(table)
    if reviewed_only:
        reviewed_ids = {row["id"] for row in read_rows(table, ("reviewed",)) if row["reviewed"] == "1"}
        examples = [example for example in examples if example.id in reviewed_ids]
    if not clean:
        return examples
    if style == "ted" or (style is None and _has_uniprot_columns(table)):
        return [clean_example(example, "cath") for example in _curate_examples(examples, table)]
    return [clean_example(example, "ecod") for example in examples]


def load_predicted_structures(table: Path) -> list[Example]:
    """Return the predicted structures of `table`, with labels corrected by UniProt's columns if it has them.

    If the table has no labels, every residue is ignored, so that only a teacher gives it a target.
    """
    examples = load_examples(table, need_coordinates=True, need_plddt=True)
    if not any(example.labels.any() for example in examples):
        return [replace(example, ignored=np.ones(len(example.labels), bool)) for example in examples]
    return _curate_examples(examples, table) if _has_uniprot_columns(table) else examples


def extract_parts(
    examples: Iterable[Example], find_parts: Callable[[Example], list[Ints]], max_length: int, seed: int
) -> list[Example]:
    """Return the parts of `examples` whose positions `find_parts` gives, cropped to `max_length` with `seed`."""
    rng = np.random.default_rng(seed)
    return [
        crop_example(example.select_residues(positions), max_length, rng)
        for example in examples
        for positions in find_parts(example)
        if len(positions) >= MIN_CHAIN_LENGTH
    ]


def _has_uniprot_columns(table: Path) -> bool:
    return _UNIPROT_COLUMNS[0] in next(read_rows(table, ()))


def _curate_examples(examples: Iterable[Example], table: Path) -> list[Example]:
    features = {row["id"]: [row[column] for column in _UNIPROT_COLUMNS] for row in read_rows(table, _UNIPROT_COLUMNS)}
    return [add_curated_domains(example, *features[example.id]) for example in examples]

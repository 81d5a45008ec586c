"""Builds a data set from a directory of structures and their labels: a table of choppings, or CATH's lists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from foldcut.cli.common import log
from foldcut.core.arrays import Ints
from foldcut.core.chain import Chain
from foldcut.core.chopping import group_segments_by_label, parse_chopping, renumber_labels
from foldcut.core.result import Result
from foldcut.errors import InputError, SetupError
from foldcut.io.discovery import discover_sources
from foldcut.io.reader import read_source
from foldcut.io.tsv import open_text, read_rows

from ..dataset import Example, group_related_chains, select_held_out

CATH_B_LINE = re.compile(r"(\w{4})(\S+?)\d\d\s+\S+\s+([\d.]+)\s+(\S+:\S+)\s*")
# 1abc, pdb1abc and pdb_00001abc are one entry. An extended id without the zeros has no short form.
_PDB_FILE_ID = re.compile(r"(?:(?:pdb_0000|pdb)?(\w{4})|(pdb_\w{8}))(?:_xyz.*)?")


@dataclass(frozen=True)
class Label:
    """One chain's row of the labels."""

    chopping: str
    """In the author's residue numbers."""
    cluster: str = ""
    superfamilies: str = ""


def read_labels(path: Path) -> dict[str, Label]:
    """Return the labels in the file at `path`, keyed by file id, or by file id and chain name."""
    with open_text(path) as lines:
        first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    if CATH_B_LINE.fullmatch(first):
        return _read_cath_b(path)
    if re.match(r"\w{5,} D\d\d F\d\d ", first):
        return dict(_read_cath_boundaries(path))
    return {
        row["id"] + row.get("chain", ""): Label(row["chopping"], row.get("cluster", ""), row.get("superfamilies", ""))
        for row in read_rows(path, ("id", "chopping"))
    }


def _read_cath_b(path: Path) -> dict[str, Label]:
    """Return the labels in a CATH-B list, whose lines are like `1oaiA00 v4_2_0 1.10.8.10 561-619:A`."""
    domains = defaultdict(list)
    with open_text(path) as lines:
        for match in filter(None, map(CATH_B_LINE.fullmatch, lines)):
            entry, chain, superfamily, segments = match.groups()
            domains[entry + chain].append(
                ("_".join(part.rpartition(":")[0] for part in segments.split(",")), superfamily)
            )
    return {
        id: Label(
            ",".join(chopping for chopping, _ in chain_domains),
            superfamilies=",".join(family for _, family in chain_domains),
        )
        for id, chain_domains in domains.items()
    }


def _read_cath_boundaries(path: Path) -> Iterator[tuple[str, Label]]:
    """Yield the labels in cath-domain-boundaries.txt: for each domain a segment count, then `A 1 - A 99 -` each."""
    with open_text(path) as lines:
        for line in lines:
            if not line.strip() or line.startswith("#"):
                continue
            id, count, _, *rest = line.split()
            words, domains = iter(rest), []
            for _ in range(int(count[1:])):
                ends = [[next(words) for _ in range(3)] for _ in range(2 * int(next(words)))]
                names = [number + code.strip("-") for _, number, code in ends]
                domains.append("_".join(f"{first}-{last}" for first, last in zip(names[::2], names[1::2], strict=True)))
            yield id, Label(",".join(domains))


def iter_chains(structures: Path) -> Iterator[tuple[Result, Chain, list[str]]]:
    """Yield each chain under `structures`, with its Result and its possible label keys. Log unreadable ones."""
    for source in discover_sources(structures):
        results = read_source(source)
        for result in results:
            if result.error or result.chain is None:
                log.warning("%s", result.error)
                continue
            names = [result.id + result.chain_name, result.full_id]
            if match := _PDB_FILE_ID.fullmatch(result.id.lower()):
                entries = [match[1], f"pdb_0000{match[1]}"] if match[1] else [match[2]]
                names += [entry + result.chain_name for entry in entries]
            yield result, result.chain, names + [result.id] * (len(results) == 1)


def parse_author_chopping(result: Result, chain: Chain, chopping: str) -> Ints | None:
    """Return per-residue labels of `chain` from `chopping`, or log an error about `result` and return None."""
    try:
        return parse_chopping(chopping, len(chain), [chain.residue_name(index) for index in range(len(chain))])
    except InputError as error:
        log.warning("%s", result.to_failure(error).error)
        return None


def load_labelled_chains(structures: Path, labels: dict[str, Label]) -> list[Example]:
    """Return an Example for each chain under `structures` that has an entry in `labels`."""
    examples: dict[str, Example] = {}
    for result, chain, names in iter_chains(structures):
        key = next((name for name in names if name in labels), None)
        if key is None or (residue_labels := parse_author_chopping(result, chain, labels[key].chopping)) is None:
            continue
        superfamilies = labels[key].superfamilies.split(",")
        if len(superfamilies) == residue_labels.max():  # reorder them as the domains are reordered
            superfamilies = [superfamilies[label - 1] for label in group_segments_by_label(residue_labels)]
        cluster = labels[key].cluster or chain.sequence_md5
        examples[key] = Example(
            key,
            chain.sequence,
            renumber_labels(residue_labels),
            cluster,
            ",".join(superfamilies),
            chain.coordinates,
            chain.plddt,
        )
    if not examples:
        raise SetupError(f"no chain in {structures} has a row in the labels, which go by file id, or file id and chain")
    return list(examples.values())


def load_predicted_structures(structures: Path) -> list[Example]:
    """Return an unlabelled Example for each chain under `structures` that has pLDDT."""
    examples = [
        Example(
            result.full_id,
            chain.sequence,
            np.zeros(len(chain), np.int64),
            result.id,
            "",
            chain.coordinates,
            chain.plddt,
        )
        for result, chain, _ in iter_chains(structures)
        if chain.plddt is not None
    ]
    if not examples:
        raise SetupError(f"no chain in {structures} has pLDDT; for experimental structures, give their labels too")
    return examples


def split_train_valid(examples: list[Example], valid_fraction: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Split `examples` into non-empty training and validation lists that share no cluster or superfamily.

    About `valid_fraction` of them go to validation, selected with `seed`.
    """
    groups = group_related_chains(examples)
    if groups.min() == groups.max():
        raise SetupError(
            "a data set needs two chains that share no cluster or superfamily, to train and to validate on"
        )
    is_valid = select_held_out(examples, valid_fraction, seed)
    if is_valid.all() or not is_valid.any():
        is_valid = groups == min(set(groups.tolist()), key=groups.tolist().count)
    return list(compress(examples, ~is_valid)), list(compress(examples, is_valid))

"""Extracts labelled domains from a directory of structures, for a reference library."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foldcut.cli.common import log
from foldcut.errors import SetupError
from foldcut.io.tsv import open_text, read_rows

from ..dataset import Example
from .builder import CATH_B_LINE, iter_chains, parse_author_chopping

_CATH_LIST_LINE = re.compile(r"(\w{7,})\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)(?:\s+\d+){6}\s+\S+\s*")


class DomainLabel(NamedTuple):
    """A row of the labels."""

    domain_id: str
    superfamily: str
    chopping: str
    """In the author's numbers, or empty for the whole chain."""


def iter_reference_domains(structures: Path, labels: Path) -> Iterator[Example]:
    """Yield an Example for each domain in the file `labels` that `structures` has, then log the missing count."""
    labels_by_key = _read_domain_labels(labels)
    for result, chain, names in iter_chains(structures):
        key = next((name for name in names if name in labels_by_key), "")
        chain_labels = labels_by_key.pop(key, [])
        for number, (domain_id, superfamily, chopping) in enumerate(chain_labels, 1):
            mask = parse_author_chopping(result, chain, chopping) if chopping else np.ones(len(chain), np.int64)
            if mask is not None and chain.coordinates is not None:
                id = domain_id or (f"{key}_{number:02}" if chopping else key)
                yield Example(id, chain.sequence, mask, id, superfamily, chain.coordinates).select_residues(
                    mask.nonzero()[0]
                )
    if labels_by_key:
        log.warning(
            "%s labels %d chains that %s lacks, such as %s",
            labels,
            len(labels_by_key),
            structures,
            next(iter(labels_by_key)),
        )


def _read_domain_labels(path: Path) -> dict[str, list[DomainLabel]]:
    """Return the labels in the file at `path`, keyed by file id, or by file id and chain name."""
    labels_by_key = defaultdict(list)
    with open_text(path) as lines:
        for line in lines:
            if match := CATH_B_LINE.fullmatch(line):
                entry, chain, superfamily, segments = match.groups()
                chopping = "_".join(part.rpartition(":")[0] for part in segments.split(","))
                labels_by_key[entry + chain].append(DomainLabel(line.split()[0], superfamily, chopping))
            elif match := _CATH_LIST_LINE.fullmatch(line):
                labels_by_key[match[1]].append(DomainLabel(match[1], ".".join(match.groups()[1:]), ""))
    for row in () if labels_by_key else read_rows(path, ("id", "superfamily")):
        if "," in row.get("chopping", ""):
            raise SetupError(
                f"{path}: {row['id']} has several domains in one row; give each a row, with _ between segments"
            )
        if row["superfamily"]:
            label = DomainLabel(row.get("domain_id", ""), row["superfamily"], row.get("chopping", ""))
            labels_by_key[row["id"] + row.get("chain", "")].append(label)
    return dict(labels_by_key)

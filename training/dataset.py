"""Labelled chains on disk: a table, and beside it arrays with one row per residue."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foldcut.core.arrays import Bools, Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.chopping import format_labels, group_segments_by_label, parse_chopping, renumber_labels
from foldcut.errors import InputError, SetupError
from foldcut.io.files import write_atomically
from foldcut.io.tsv import read_rows

MULTI_DOMAIN_FRACTION = 0.6
MIN_CHAIN_LENGTH = 22
LONE_HELIX_PREFIX = "1.20.5."
"""The start of the codes of CATH's superfamilies of single helices."""
NO_SUPERFAMILY = "-"


@dataclass(frozen=True)
class Example:
    """A labelled chain."""

    id: str
    sequence: str
    labels: Ints
    cluster: str
    superfamilies: str = ""
    """Comma-separated codes. They belong to the domains in label order if there is one for each domain."""
    coordinates: Floats | None = None
    plddt: Floats | None = None
    ignored: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """Residues that may be in a domain or in none. No loss or score counts them."""
    splittable: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """The residues of domains that were labelled in a coarser style than CATH's, which may split them further."""

    def __post_init__(self) -> None:
        for mask in ("ignored", "splittable"):
            if not len(getattr(self, mask)):
                object.__setattr__(self, mask, np.zeros(len(self.labels), bool))

    @property
    def chain(self) -> Chain:
        """The unlabelled chain."""
        return Chain(self.id, self.sequence, coordinates=self.coordinates, plddt=self.plddt)

    def get_superfamily(self, label: int) -> str:
        """Return the superfamily of the domain `label`, or "" unless the chain has one code for each domain."""
        codes = self.superfamilies.split(",")
        return codes[label - 1] if len(codes) == self.labels.max() else ""

    def get_domain_sequence(self, label: int) -> str:
        """Return the residues of the domain `label`."""
        return "".join(compress(self.sequence, (self.labels == label).tolist()))

    def relabel(self, labels: Ints) -> Example:
        """Return the chain with `labels`, which use its own numbers for any of its domains, renumbered from 1."""
        return replace(self, labels=renumber_labels(labels), superfamilies=self._select_superfamilies(labels))

    def select_residues(self, positions: Ints) -> Example:
        """Return the chain with only the residues at `positions`, and the domains that have any of them."""
        return replace(
            self.relabel(self.labels[positions]),
            sequence="".join(self.sequence[index] for index in positions.tolist()),
            coordinates=None if self.coordinates is None else self.coordinates[positions],
            plddt=None if self.plddt is None else self.plddt[positions],
            ignored=self.ignored[positions],
            splittable=self.splittable[positions],
        )

    def _select_superfamilies(self, labels: Ints) -> str:
        order = list(group_segments_by_label(labels))
        if order == list(range(1, self.labels.max() + 1)):
            return self.superfamilies
        codes = list(map(self.get_superfamily, order))
        return ",".join(codes) if all(codes) else ""

    @property
    def is_multi_domain(self) -> bool:
        """Whether the labels have more than one domain."""
        return bool(self.labels.max() > 1)


def get_array_path(table: Path, suffix: str) -> Path:
    """Return the path of the array beside `table` with `suffix`: `train_ca.npy` for `train.tsv.gz` and `_ca`."""
    return table.with_name(table.name.removesuffix(".gz").removesuffix(".tsv") + suffix + ".npy")


def split_by_chain(path: Path, sequences: Sequence[str]) -> list[Floats]:
    """Return the .npy file at `path`, which has one row per residue, as one array for each of `sequences`."""
    ends = np.cumsum([len(sequence) for sequence in sequences])
    rows = np.load(path).astype(np.float32)
    if len(rows) != ends[-1]:
        raise SetupError(f"{path} has {len(rows)} rows, but its table has {ends[-1]} residues")
    return np.split(rows, ends[:-1])


def load_examples(
    table: Path, *, need_coordinates: bool = False, need_plddt: bool = False, keep_near_test: bool = False
) -> list[Example]:
    """Return the chains of `table`.

    Raise SetupError if an array that `need_coordinates` or `need_plddt` requires is missing. Rows that the `near_test`
    column marks as similar to a test chain are skipped, unless `keep_near_test` is set.
    """
    rows = list(read_rows(table, required=("id", "sequence")))
    if not rows:
        raise SetupError(f"{table} has no rows")
    sequences = [row["sequence"] for row in rows]
    coordinates, plddt = (
        split_by_chain(path, sequences) if path.exists() else [None] * len(rows)
        for path in (get_array_path(table, "_ca"), get_array_path(table, "_plddt"))
    )
    if need_coordinates and coordinates[0] is None:
        raise SetupError(f"{get_array_path(table, '_ca')} is missing; `foldcut-train dataset` makes it")
    if need_plddt and plddt[0] is None:
        raise SetupError(
            f"{get_array_path(table, '_plddt')} is missing; `foldcut-train dataset` makes it from predicted structures"
        )
    examples = []
    for row, *arrays in zip(rows, coordinates, plddt, strict=True):
        if keep_near_test or row.get("near_test", "0") == "0":
            try:
                examples.append(_parse_example(row, *arrays))
            except InputError as error:
                raise SetupError(f"{table}: {row['id']}: {error}") from None
    return examples


def _parse_example(row: dict[str, str], coordinates: Floats | None, plddt: Floats | None) -> Example:
    length = len(row["sequence"])
    # A table of domains has a `superfamily` and no `chopping`: each of its rows is one whole domain.
    chopping = row.get("chopping", f"1-{length}" if "superfamily" in row else "")
    return Example(
        row["id"],
        row["sequence"],
        parse_chopping(chopping, length),
        row.get("cluster") or row["id"],
        row.get("superfamilies", row.get("superfamily", "")),
        coordinates,
        plddt,
        ignored=parse_chopping(row.get("unjudged", ""), length) > 0,
        splittable=parse_chopping(row.get("splittable", ""), length) > 0,
    )


def save_examples(examples: Sequence[Example], table: Path) -> None:
    """Write `examples` to `table`, and beside it the coordinates and pLDDT if every chain has them."""
    table.parent.mkdir(parents=True, exist_ok=True)
    for suffix, name in (("_ca", "coordinates"), ("_plddt", "plddt")):
        arrays = [getattr(example, name) for example in examples]
        if arrays and all(array is not None for array in arrays):
            np.save(get_array_path(table, suffix), np.concatenate(arrays).astype(np.float32))
        else:
            get_array_path(table, suffix).unlink(missing_ok=True)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(["id", "cluster", "superfamilies", "chopping", "unjudged", "splittable", "sequence"])
    for example in examples:
        masks = (example.labels, example.ignored, example.splittable)
        choppings = [format_labels(labels.astype(np.int64)) for labels in masks]
        writer.writerow([example.id, example.cluster, example.superfamilies, *choppings, example.sequence])
    # Last and atomically, since a resumed recipe takes an existing table to be complete.
    write_atomically(table, gzip.compress(text.getvalue().encode()))


def compute_cluster_weights(examples: Sequence[Example]) -> Floats:
    """Return sampling probabilities for `examples` that are uniform over clusters."""
    sizes = Counter(example.cluster for example in examples)
    return np.array([1 / sizes[example.cluster] / len(sizes) for example in examples])


def compute_sampling_weights(
    examples: Iterable[Example], multi_domain_fraction: float = MULTI_DOMAIN_FRACTION
) -> Floats:
    """Return sampling probabilities for `examples`, of which multi-domain ones get `multi_domain_fraction`.

    They are uniform over clusters but favour rare superfamilies, since a model must generalise to new folds.
    """
    keys = [
        (example.is_multi_domain, example.cluster, example.superfamilies or example.cluster) for example in examples
    ]
    cluster_sizes = Counter(key[:2] for key in keys)
    family_sizes = Counter(family for _, _, family in set(keys))
    weights = np.array([1 / cluster_sizes[key[:2]] / family_sizes[key[2]] ** 0.5 for key in keys])
    multi = np.array([key[0] for key in keys])
    for group, fraction in ((multi, multi_domain_fraction), (~multi, 1 - multi_domain_fraction)):
        weights[group] *= fraction / (weights[group].sum() or 1)
    return np.asarray(weights / weights.sum())


def group_related_chains(examples: Sequence[Example]) -> Ints:
    """Return a group index for each of `examples`: its connected component, linked by cluster or superfamily."""
    node_indices: dict[str, int] = {}
    links = [
        (
            node_indices.setdefault(f"cluster {example.cluster}", len(node_indices)),
            node_indices.setdefault(family.strip(), len(node_indices)),
        )
        for example in examples
        for family in (example.superfamilies or f"cluster {example.cluster}").split(",")
    ]
    graph = coo_array(
        (np.ones(len(links)), tuple(zip(*links, strict=True))), shape=(len(node_indices), len(node_indices))
    )
    components = connected_components(graph, directed=False)[1]
    return np.asarray(components[[node_indices[f"cluster {example.cluster}"] for example in examples]])


def select_held_out(examples: Sequence[Example], fraction: float, seed: int = 0) -> Bools:
    """Return a mask of about `fraction` of `examples`, fixed by `seed`, that splits no cluster or superfamily.

    Multi-domain chains link the common superfamilies into one group, which is too large to hold out.
    """
    groups = group_related_chains(examples)
    sizes, capacity = np.bincount(groups), fraction * len(examples)
    order = np.random.default_rng(seed).permutation((sizes <= max(capacity / 4, 1)).nonzero()[0])
    return np.isin(groups, order[sizes[order].cumsum() <= capacity])

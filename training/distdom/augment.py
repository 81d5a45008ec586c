"""Data augmentation and training targets for DistDom."""

from dataclasses import replace

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_run_edges, find_true_runs
from foldcut.core.chopping import mark_boundary_residues, renumber_labels
from foldcut.methods.distdom import MIN_DOMAIN_LENGTH

from ..dataset import Example

_MAX_FRAGMENT_LENGTH = 35  # of a neighbouring domain; below the paper's minimum domain length of 40
_MIN_DOMAIN_FRACTION = 0.75  # a domain with a smaller fraction inside the window counts as a fragment
_MAX_ATTEMPTS = 6
_MAX_TRIM = 3
_INFLATION_RANGE = 24  # the sequence separation from which a pair gets the full inflation


def sample_domain_window(example: Example, max_length: int, rng: np.random.Generator) -> Ints | None:
    """Return the positions of a window of `example`, sampled with `rng`, or None if no attempt finds a valid one.

    A window has at most `max_length` residues: whole domains, and a short fragment of each neighbour. One domain with
    such fragments is the hardest single-domain case, and needs no further ESM-2 run.
    """
    labels, edges = example.labels, find_run_edges(example.labels)
    sizes = np.bincount(labels)[1:]
    for _ in range(_MAX_ATTEMPTS):
        start, end = np.sort(rng.choice(edges, 2, replace=False)).tolist()
        before, after = rng.integers(_MAX_FRAGMENT_LENGTH + 1, size=2).tolist()
        window = np.arange(max(start - before, 0), min(end + after, len(labels)))
        included_sizes = np.bincount(labels[window], minlength=len(sizes) + 1)[1:]
        is_whole = included_sizes >= _MIN_DOMAIN_FRACTION * sizes
        has_valid_domains = is_whole.any() and (included_sizes[~is_whole] <= _MAX_FRAGMENT_LENGTH).all()
        if has_valid_domains and MIN_DOMAIN_LENGTH <= len(window) <= max_length:
            return window
    return None


def sample_trimmed_positions(length: int, rng: np.random.Generator) -> Ints:
    """Return the positions below `length`, less a few at each end sampled with `rng`, to vary the patch alignment."""
    first, last = rng.integers(min(_MAX_TRIM, length // 4) + 1, size=2)
    return np.arange(first, length - last)


def crop_example(example: Example, positions: Ints) -> Example:
    """Return the residues of `example` at `positions`, with domain fragments assigned to no domain."""
    sizes = np.bincount(example.labels)
    is_fragment = np.bincount(example.labels[positions], minlength=len(sizes)) < _MIN_DOMAIN_FRACTION * sizes
    labels = renumber_labels(np.where(is_fragment[example.labels], 0, example.labels))
    return replace(example, labels=labels).select_residues(positions)


def inflate_distances(distances: Floats, max_increase: float) -> Floats:
    """Return `distances` with up to `max_increase` angstroms added, to simulate ESM-2 on a protein without homologs."""
    indices = np.arange(len(distances), dtype=np.float32)
    separations = np.abs(indices[:, None] - indices)
    return np.asarray(
        distances + np.minimum(separations, _INFLATION_RANGE) * np.float32(max_increase / _INFLATION_RANGE)
    )


def build_targets(example: Example) -> dict[str, Floats]:
    """Return per-residue targets for `example`: the domain label, the boundary flag, and whether that flag is known."""
    is_known = np.ones(len(example.labels), bool)
    for start, end in find_true_runs(example.labels == 0):
        # An ignored region may be a domain, so a boundary could be anywhere in its gap.
        is_known[start:end] = not example.ignored[start:end].any()
    targets = {"domains": example.labels, "boundary": mark_boundary_residues(example.labels), "known": is_known}
    return {name: values.astype(np.float32) for name, values in targets.items()}

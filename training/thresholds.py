"""The cut-off on a boundary curve, chosen as the DistDom paper chooses it."""

from collections.abc import Sequence

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.chopping import mark_boundary_residues
from foldcut.evaluation.metrics import compute_f1

from .dataset import Example

CUTOFFS = np.arange(1, 100) / 100


def select_best_cutoff(examples: Sequence[Example], curves: Sequence[Floats]) -> tuple[float, float]:
    """Return the cut-off on `curves` with the best mean F1 over the multi-domain `examples`, and that F1."""
    paired = zip(examples, curves, strict=True)
    pairs = [(mark_boundary_residues(example.labels), curve) for example, curve in paired if example.is_multi_domain]
    f1_sums = [sum(compute_f1(true, curve[: len(true)] >= cutoff) for true, curve in pairs) for cutoff in CUTOFFS]
    return float(CUTOFFS[np.argmax(f1_sums)]), max(f1_sums) / max(len(pairs), 1)

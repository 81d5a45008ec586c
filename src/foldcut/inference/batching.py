"""Plans which chains run through a network together, and at what padded length."""

from collections.abc import Sequence
from itertools import batched, groupby

from foldcut.core.arrays import round_up
from foldcut.core.config import RuntimeConfig

PADDING_MULTIPLE = 64
_MAX_RESIDUES_PER_BATCH = 2**15
_MAX_PAIRS_PER_GPU_BATCH = 2**23
_MAX_PAIRS_PER_CPU_BATCH = 2**20  # every worker holds a batch of its own


def get_max_batch_size(length: int, device: str) -> int:
    """Return how many chains padded to `length` fit in one batch on `device`, which is `cpu` or `cuda`."""
    max_pairs = _MAX_PAIRS_PER_GPU_BATCH if device == "cuda" else _MAX_PAIRS_PER_CPU_BATCH
    return max(min(max_pairs // length**2, _MAX_RESIDUES_PER_BATCH // length), 1)


def plan_batches(lengths: Sequence[int], runtime: RuntimeConfig, multiple: int = 1) -> list[tuple[Sequence[int], int]]:
    """Return the indices in `lengths` of the chains to run together, with their padded length.

    Unless `runtime` is padded, each chain runs alone, at a multiple of `multiple`, which is fastest on a CPU. Either
    way its padded length depends on the chain alone, so that batches from different workers can be merged.
    """
    if not runtime.padded:
        return [([index], round_up(length, multiple)) for index, length in enumerate(lengths)]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    return [
        (batch, length)
        for length, indices in groupby(by_length, lambda index: round_up(lengths[index], PADDING_MULTIPLE))
        for batch in batched(indices, get_max_batch_size(length, runtime.device), strict=False)
    ]

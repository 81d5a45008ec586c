"""Finds the domains that are exact copies within one chain, as in polyubiquitin or a designed tandem repeat.

ESM-2 predicts a repeated region by attending to its other copies, so its states there say little about the fold.
"""

from collections import defaultdict
from collections.abc import Sequence

from foldcut.core.chain import Chain
from foldcut.core.domains import Domain

_MARGIN_FRACTION = 0.15  # of a domain's length at each end, since the copies' boundaries may differ


def find_copy_sequences(chain: Chain, domains: Sequence[Domain]) -> list[str | None]:
    """Return for each of `domains` the sequence to embed in isolation, or None if it occurs once in `chain`.

    Two domains are copies if each contains the other's core. Copies share one sequence, that of median length.
    """
    sequences = [domain.sequence_in(chain) for domain in domains]
    cores = [_get_core(sequence) for sequence in sequences]
    groups = defaultdict(list)
    for index, (sequence, core) in enumerate(zip(sequences, cores, strict=True)):
        first = next(other for other in range(index + 1) if cores[other] in sequence and core in sequences[other])
        groups[first].append(index)
    copy_sequences: list[str | None] = [None] * len(domains)
    for first, members in groups.items():
        if len(members) > 1 or chain.sequence.count(cores[first]) > 1:
            median_sequence = sorted((sequences[member] for member in members), key=len)[(len(members) - 1) // 2]
            for member in members:
                copy_sequences[member] = median_sequence
    return copy_sequences


def _get_core(sequence: str) -> str:
    margin = int(_MARGIN_FRACTION * len(sequence))
    return sequence[margin : len(sequence) - margin]

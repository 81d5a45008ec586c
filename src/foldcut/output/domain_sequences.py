"""A domain's sequence as FASTA, for an expression construct."""

import numpy as np

from foldcut.core.arrays import Ints, compute_step_lengths
from foldcut.core.chain import Chain
from foldcut.core.domains import Domain
from foldcut.core.envelope import DomainFile
from foldcut.core.limits import MAX_RESIDUES
from foldcut.core.result import Result
from foldcut.core.text import to_printable

FullSequence = tuple[str, Ints]
"""A chain's sequence with its unobserved residues, and the index in it of each observed residue."""

_MAX_BONDED_DISTANCE = 4.2  # angstroms between consecutive C-alphas, which are 3.8 apart


def build_fasta_file(
    result: Result,
    stem: str,
    domain: Domain,
    flank: int,
    full_sequence: FullSequence | None,
    disulfide_bonds: list[list[int]],
) -> DomainFile:
    """Return the FASTA file named `stem` for a `domain` of `result`, with up to `flank` more residues at both ends.

    The residues come from `full_sequence`, if the structure's file has one. The header names each of the
    `disulfide_bonds`, which are pairs of positions, that has only one cysteine in the file.
    """
    chain = result.chain
    assert chain is not None
    sequence, indices = full_sequence or _mask_unobserved_residues(chain)
    is_included = np.zeros(len(sequence), bool)
    for start, end in domain.segments:
        is_included[indices[start] : indices[end - 1] + 1] = True
    domain_start, domain_end = int(indices[domain.segments[0][0]]), int(indices[domain.segments[-1][1] - 1]) + 1
    start, end = max(domain_start - flank, 0), min(domain_end + flank, len(sequence))
    is_included[start:domain_start] = is_included[domain_end:end] = True

    remarks = []
    if flank:
        remarks.append(f"with {domain_start - start} N-terminal and {end - domain_end} C-terminal flanking residues")
    if len(domain.segments) > 1:  # Splicing the segments together would make a protein that does not exist.
        remarks.append("X stands for each residue between its segments")
    if full_sequence is None and is_included.sum() > is_included[indices].sum():
        remarks.append("X stands for each residue that the structure lacks")
    for pair in disulfide_bonds:
        if is_included[indices[pair]].sum() == 1:
            remarks.append("cuts the disulfide bond C{}-C{}".format(*map(chain.residue_name, pair)))
    header = f">{stem} {chain.format_chopping(domain.segments)} of {to_printable(result.source.name)}"
    header += "".join(f" ({remark})" for remark in remarks)
    residues = "".join(sequence[index] if is_included[index] else "X" for index in range(start, end))
    return DomainFile(stem, ".fasta", f"{header}\n{residues}\n".encode())


def _mask_unobserved_residues(chain: Chain) -> FullSequence:
    """Return the sequence of `chain` with an X for each residue number that is skipped at a break in the backbone."""
    steps = np.ones(len(chain) - 1, np.int64)
    if chain.coordinates is not None and chain.numbers is not None:
        is_break = compute_step_lengths(chain.coordinates) > _MAX_BONDED_DISTANCE
        steps[is_break] = np.diff(chain.numbers)[is_break].clip(1)
        if steps.sum() > MAX_RESIDUES:  # The numbers are not those of a sequence.
            steps[is_break] = 2
    indices = np.concatenate([[0], steps.cumsum()])
    codes = np.full(indices[-1] + 1, ord("X"), np.uint8)
    codes[indices] = np.frombuffer(chain.sequence.encode(), np.uint8)
    return codes.tobytes().decode(), indices

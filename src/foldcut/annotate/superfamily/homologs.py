"""Finds a domain's close homolog among a reference library's sequences.

ESM-2 knows little about a family with few natural members, such as GFP's, though the library may hold the same protein.
"""

import numpy as np
from Bio.Align import PairwiseAligner

from foldcut.core.arrays import Ints

from .cath import get_topology
from .geometry import RESIDUE_ALPHABET, encode_residues
from .library import ReferenceLibrary
from .search import SearchSettings, SuperfamilyHit

_KMER_LENGTH = 4
_ALPHABET = np.frombuffer(f"{RESIDUE_ALPHABET}X".encode(), np.uint8)
_CANDIDATE_COUNT = 8
_MIN_LENGTH_RATIO = 0.5
_MIN_SCORE = 100  # by BLOSUM62; an E-value of about 1e-4 in the shipped library


class HomologIndex:
    """The k-mers of `library`, which must store its sequences."""

    def __init__(self, library: ReferenceLibrary) -> None:
        assert library.sequences is not None
        self._codes = encode_residues(library.sequences.tobytes().decode()).astype(np.uint8)
        self._library, self._kmers, self._ends = library, _encode_kmers(self._codes), library.lengths.cumsum()
        self._aligner = PairwiseAligner(scoring="blastp", mode="local")  # type: ignore[no-untyped-call]

    def find_hit(self, sequence: str, settings: SearchSettings) -> SuperfamilyHit | None:
        """Return the library domain that aligns best to `sequence`, or None if none is as close as `settings` require.

        The two must be of similar lengths, and the minimum score is proportional to the longer one's.
        """
        codes, scores = encode_residues(sequence), {}
        for index in self._find_candidates(codes):
            target = self._codes[self._ends[index] - self._library.lengths[index] : self._ends[index]]
            shorter, longer = sorted((len(codes), len(target)))
            if shorter < _MIN_LENGTH_RATIO * longer:
                continue
            score = self._aligner.score(_ALPHABET[target].tobytes(), _ALPHABET[codes].tobytes())  # type: ignore[no-untyped-call]
            if score >= max(_MIN_SCORE, settings.min_homolog_score * longer):
                scores[index] = score
        if not scores:
            return None
        best, probability = max(scores, key=scores.__getitem__), settings.homolog_probability
        superfamily, nearest = self._library.superfamilies[best].decode(), self._library.ids[best].decode()
        return SuperfamilyHit(superfamily, probability, nearest, get_topology(superfamily), probability)

    def _find_candidates(self, codes: Ints) -> list[int]:
        """Return the library domains that share the most k-mers with `codes` on one diagonal."""
        kmers, offsets = np.unique(_encode_kmers(codes), return_index=True)
        offsets_by_kmer = np.full(len(_ALPHABET) ** _KMER_LENGTH, -1, np.int32)
        offsets_by_kmer[kmers] = offsets
        positions = np.flatnonzero((offsets_by_kmer >= 0).take(self._kmers))
        diagonals = positions - offsets_by_kmer[self._kmers[positions]]
        _, first_matches, counts = np.unique(diagonals, return_index=True, return_counts=True)
        best_positions = positions[first_matches[np.argsort(-counts, kind="stable")[:_CANDIDATE_COUNT]]]
        return sorted(set(np.searchsorted(self._ends, best_positions + _KMER_LENGTH // 2, side="right").tolist()))


def _encode_kmers(codes: Ints) -> Ints:
    """Return an integer for the k-mer at each position of the residue `codes`."""
    kmers = np.zeros(max(len(codes) - _KMER_LENGTH + 1, 0), np.int32)
    for offset in range(_KMER_LENGTH):
        kmers *= len(_ALPHABET)
        kmers += codes[offset : offset + len(kmers)]
    return kmers

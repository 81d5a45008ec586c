"""Synthetic sequences with known domains: repeats, fusions, membrane proteins, and chains with no domain at all."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from foldcut.core.arrays import find_true_runs
from foldcut.core.composition import has_transmembrane_helix

from ..dataset import LONE_HELIX_PREFIX, Example

Part = tuple[str, bool]
"""A region of sequence, and whether it is a domain."""

_MAX_LENGTH = 560
_MAX_SHORT_LINKER_LENGTH = 6  # residues; up to this, CATH gives a linker to the domain before it
_MAX_GAP_DISTANCE = 9.0  # angstroms between C-alphas; a domain with a wider one has lost a loop, or is in segments
_MAX_SMALL_DOMAIN_LENGTH = 100

_LINKERS = ("GGGGS", "GGS", "GS", "G", "GSAGSAAGSGEF", "EAAAK", "AP", "GGSGG", "SGGGG", "GSTSGSGKPGSGEGSTKG", "TGS")
_TAGS = (
    *("MGSSHHHHHHSSGLVPRGSH", "MHHHHHHSSGVDLGTENLYFQS", "LEHHHHHH", "DYKDDDDK", "YPYDVPDYA", "EQKLISEEDL"),
    *("WSHPQFEK", "GKPIPNPLLGLDST", "PKKKRKV", "GSGATNFSLLKQAGDVEENPGP", "DYKDHDGDYKDHDIDYKDDDDK"),
)
_DISORDER_RESIDUES = "GGGSSSPPAAQQEEKKTTNDRHY"
_ZINC_FINGER = re.compile(r".{2}C.{2,4}C.{12}H.{3,4}H.{2,5}")
# Lipid-binding helices have a period of 11, and coiled coils of 7. A position is (a)polar, (p)olar or (c)harged.
_HELIX_PATTERNS = ("appcacpacpa", "acpacpc", "pacpaccaapa")
_HELIX_RESIDUES = {"a": "LLVVAAIT", "p": "AAGSTQQN", "c": "EEKKKRDQ"}


class SyntheticProteinGenerator:
    """Joins the `domains` of a table, and the non-domain regions of whole `proteins`, sampled with `seed`."""

    def __init__(self, domains: Sequence[Example], proteins: Sequence[Example], seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.families = _group_continuous_domains(domains)
        self.small_families = [
            family for family in self.families if np.median(list(map(len, family))) <= _MAX_SMALL_DOMAIN_LENGTH
        ]
        self.fingers = [domain for family in self.families for domain in family if _ZINC_FINGER.fullmatch(domain)]
        regions = [
            (start, protein.sequence[start:end])
            for protein in proteins
            for start, end in find_true_runs((protein.labels == 0) & ~protein.ignored)
            if end - start >= 18
        ]
        self.disordered_regions = [
            region for _, region in regions if len(region) >= 40 and not has_transmembrane_helix(region)
        ]
        self.anchors = [region[:120] for start, region in regions if start and has_transmembrane_helix(region[:50])]
        self.signals = [region for start, region in regions if not start and len(region) <= 35]

    def generate(self, count: int) -> Iterator[Example]:
        """Yield `count` sequences. Each id is the kind of sequence and a number."""
        kinds: list[tuple[str, Callable[[], list[Part]], float]] = [
            ("copies", self._sample_copies, 0.27),
            ("row", self._sample_tandem_array, 0.15),
            ("fusion", self._sample_fusion, 0.2),
            ("loose", self._sample_disorder, 0.16 * bool(self.disordered_regions)),
            ("repeat", self._sample_repeat, 0.1),
            ("fingers", self._sample_zinc_fingers, 0.04 * bool(self.fingers)),
            ("anchored", self._sample_membrane_protein, 0.08 * bool(self.anchors and self.signals)),
        ]
        weights = np.array([weight for _, _, weight in kinds])
        for number, index in enumerate(self.rng.choice(len(kinds), count, p=weights / weights.sum())):
            name, sample_parts, _ = kinds[index]
            yield _build_example(f"{name}_{number}", sample_parts())

    def _sample_copies(self) -> list[Part]:
        """Return one domain several times over, as in polyubiquitin."""
        domain, linker = self._sample_domain(), self._sample_linker() if self.rng.random() < 0.55 else ""
        count = np.clip(self.rng.integers(2, 10), 2, max(_MAX_LENGTH // len(domain + linker), 2))
        return self._add_tags(([(domain, True), (linker, False)] * count)[:-1])

    def _sample_tandem_array(self) -> list[Part]:
        family = self._sample_family(self.small_families or self.families)
        parts: list[Part] = []
        for _ in range(self.rng.integers(2, 7)):
            parts += [
                (self._choose_item(family), True),
                (self._sample_linker() if self.rng.random() < 0.2 else "", False),
            ]
        return self._add_tags(parts[:-1])

    def _sample_zinc_fingers(self) -> list[Part]:
        fingers = [(self._choose_item(self.fingers), True) for _ in range(self.rng.integers(1, 7))]
        return self._add_tags(fingers)

    def _sample_fusion(self) -> list[Part]:
        parts = [(self._sample_domain(), True)]
        for _ in range(self.rng.integers(1, 3)):
            parts += [(self._sample_linker(), False), (self._sample_domain(), True)]
        return self._add_tags(parts)

    def _sample_membrane_protein(self) -> list[Part]:
        """Return a receptor, or a membrane helix with no domain."""
        anchor = (self._choose_item(self.anchors), False)
        if self.rng.random() < 0.25:
            return [anchor]
        inner = [(self._sample_domain(), True)] if self.rng.random() < 0.4 else []
        return [(self._choose_item(self.signals), False), (self._sample_domain(), True), anchor, *inner]

    def _sample_disorder(self) -> list[Part]:
        return [
            (self._sample_window(self._choose_item(self.disordered_regions), int(self.rng.integers(30, 220))), False)
        ]

    def _sample_repeat(self) -> list[Part]:
        """Return a lone linker, a low-complexity repeat, or the imperfect repeat of a lone helix."""
        length, choice = int(self.rng.integers(30, 160)), self.rng.random()
        if choice < 0.15:
            return [((self._choose_item(_LINKERS) * length)[:length], False)]
        if choice < 0.5:
            alphabets = [_DISORDER_RESIDUES] * int(self.rng.integers(1, 12))
        else:
            alphabets = [_HELIX_RESIDUES[kind] for kind in self._choose_item(_HELIX_PATTERNS)]
        motif, mutation_rate = [self._choose_item(residues) for residues in alphabets], self.rng.uniform(0, 0.7)
        residues = [
            self._choose_item(alphabets[index % len(motif)])
            if self.rng.random() < mutation_rate
            else motif[index % len(motif)]
            for index in range(length)
        ]
        tail = (
            self._sample_window(self._choose_item(self.disordered_regions), 40)
            if self.disordered_regions and self.rng.random() < 0.4
            else ""
        )
        return [("M" + "".join(residues) + tail, False)]

    def _sample_domain(self) -> str:
        return self._choose_item(self._sample_family(self.families))

    def _sample_family(self, families: Sequence[list[str]]) -> list[str]:
        weights = np.array([len(family) ** 0.6 for family in families])
        return families[self.rng.choice(len(families), p=weights / weights.sum())]

    def _sample_linker(self) -> str:
        length = int(self.rng.choice([2, 3, 5, 8, 10, 15, 20, 30, 45]))
        if self.disordered_regions and self.rng.random() < 0.3:
            return self._sample_window(self._choose_item(self.disordered_regions), length)
        return (self._choose_item(_LINKERS) * length)[:length]

    def _add_tags(self, parts: list[Part]) -> list[Part]:
        before, after = (self._choose_item(_TAGS) if self.rng.random() < 0.2 else "" for _ in range(2))
        return [(before, False), *parts, (after, False)]

    def _sample_window(self, region: str, length: int) -> str:
        start = self.rng.integers(max(len(region) - length, 0) + 1)
        return region[start : start + length]

    def _choose_item[Item](self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]


def _group_continuous_domains(domains: Sequence[Example]) -> list[list[str]]:
    families = defaultdict(list)
    for domain in domains:
        assert domain.coordinates is not None
        widest_gap = np.linalg.norm(np.diff(domain.coordinates, axis=0), axis=1).max()
        if widest_gap < _MAX_GAP_DISTANCE and len(domain.sequence) <= _MAX_LENGTH // 2:
            families[domain.superfamilies or domain.cluster].append(domain.sequence)
    return [family for name, family in families.items() if not name.startswith(LONE_HELIX_PREFIX)]


def _build_example(id: str, parts: Sequence[Part]) -> Example:
    labels: list[int] = []
    domain_count = 0
    for region, is_domain in parts:
        domain_count += is_domain
        labels += [domain_count if is_domain or len(region) <= _MAX_SHORT_LINKER_LENGTH else 0] * len(region)
    return Example(id, "".join(region for region, _ in parts), np.array(labels), cluster=id)

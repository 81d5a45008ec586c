"""Lists the domains that the sequence classifier trains on, with the cached sequences that contain them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from foldcut.annotate.superfamily.classifier import Embedder
from foldcut.core.arrays import Floats, Ints
from foldcut.inference.device import count_usable_cores

from ..dataset import NO_SUPERFAMILY, Example

type Location = tuple[str, Ints]
"""A sequence, and a domain's positions in it."""

_MIN_DOMAIN_LENGTH = 16
_KEY_LENGTH = 12  # the residues by which a domain is looked up in longer sequences
_FAMILY_SIZE_EXPONENT = 0.4
_MAX_THREADS = 6


class LabelledDomain(NamedTuple):
    """A domain with a known superfamily."""

    superfamily: str
    cluster: str
    locations: list[Location]
    """The cached sequences that contain it. When served, ESM-2 gets whole proteins."""
    structure_outputs: tuple[Floats, Floats] | None
    """The structure network's residue states and embedding."""

    @property
    def length(self) -> int:
        """The number of residues."""
        return len(self.locations[0][1])

    @property
    def sequence(self) -> str:
        """The domain's own residues."""
        sequence, positions = self.locations[0]
        return "".join(sequence[position] for position in positions)


def list_domains(
    examples: Sequence[Example], contexts: Mapping[str, list[Location]], teacher: Embedder | None
) -> list[LabelledDomain]:
    """Return the domains of `examples` that have a superfamily.

    `contexts` adds locations, by a domain's sequence. `teacher` embeds the domains that have coordinates.
    """

    def list_example_domains(example: Example) -> list[LabelledDomain]:
        domains = []
        for label in range(1, example.labels.max() + 1):
            positions, superfamily = (example.labels == label).nonzero()[0], example.get_superfamily(label)
            if superfamily not in ("", NO_SUPERFAMILY) and len(positions) >= _MIN_DOMAIN_LENGTH:
                locations: list[Location] = [(example.sequence, positions)]
                outputs = None
                if len(positions) == len(example.sequence):
                    locations += contexts.get(example.sequence, [])
                if teacher and example.coordinates is not None:
                    outputs = teacher.embed_structure(
                        example.get_domain_sequence(label), example.coordinates[positions]
                    )
                domains.append(LabelledDomain(superfamily, example.cluster, locations, outputs))
        return domains

    with ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as threads:
        return [domain for domains in threads.map(list_example_domains, examples) for domain in domains]


def compute_domain_weights(domains: Sequence[LabelledDomain]) -> Floats:
    """Return probabilities for `domains` that are uniform over a superfamily's clusters and favour small ones."""
    keys = [(domain.superfamily, domain.cluster) for domain in domains]
    cluster_sizes = Counter(keys)
    family_sizes = Counter(superfamily for superfamily, _ in cluster_sizes)
    weights = np.array([1 / cluster_sizes[key] / family_sizes[key[0]] ** _FAMILY_SIZE_EXPONENT for key in keys])
    return np.asarray(weights / weights.sum())


def find_contexts(examples: Sequence[Example], sequences: Sequence[str]) -> dict[str, list[Location]]:
    """Return, by the sequence of each of `examples` that is one whole domain, its locations in longer `sequences`."""
    domains_by_key = defaultdict(set)
    for example in examples:
        if (example.labels == 1).all():
            domains_by_key[example.sequence[:_KEY_LENGTH]].add(example.sequence)
    contexts: dict[str, list[Location]] = defaultdict(list)
    for sequence in dict.fromkeys(sequences):
        for start in range(len(sequence)):
            for domain in domains_by_key.get(sequence[start : start + _KEY_LENGTH], ()):
                if len(domain) < len(sequence) and sequence.startswith(domain, start):
                    contexts[domain].append((sequence, np.arange(start, start + len(domain))))
    return contexts

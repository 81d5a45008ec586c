"""Segmentations other than the best: with a requested number of domains, and the runners-up.

All come from one pass of the network. Decoding its map with a bias for or against "same domain" gives a series of
segmentations, from the whole chain as one domain to as many as it can hold.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from foldcut.core.domains import Domain, compute_mean_confidence

Domains = tuple[Domain, ...]
Decode = Callable[[float], Domains]
"""Returns the domains for a bias, in log-odds. A positive bias splits more."""

_SEARCH_BIASES = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0, 12.0)
_BISECTION_STEPS = 4
_ALTERNATIVE_BIASES = (0.75, 1.5, 2.5, 3.5)
_MAX_ALTERNATIVES = 2


class BiasedDomains(NamedTuple):
    """An alternative segmentation, and the weakest bias that gave it."""

    domains: Domains
    bias: float


def segment_into_count(domain_count: int, best: Domains, decode: Decode) -> Domains:
    """Return the `domain_count` domains that `decode` gives with the weakest bias, or else the nearest count.

    `best` is the unbiased segmentation.
    """
    if len(best) == domain_count or not best:
        return best
    direction = 1 if domain_count > len(best) else -1
    candidates = [best]

    def is_sufficient(strength: float) -> bool:
        candidates.append(decode(direction * strength))
        return direction * (len(candidates[-1]) - domain_count) >= 0

    # The search goes upwards, since a strong bias splits the chain into pieces too small to be domains.
    for low, high in pairwise(_SEARCH_BIASES):
        if is_sufficient(high):
            for _ in range(_BISECTION_STEPS):
                middle = (low + high) / 2
                low, high = (low, middle) if is_sufficient(middle) else (middle, high)
            break
    return min(candidates, key=lambda domains: (abs(len(domains) - domain_count), -compute_mean_confidence(domains)))


def find_alternatives(best: Domains, decode: Decode) -> list[BiasedDomains]:
    """Return up to two segmentations from `decode`, at the weakest biases, whose domain counts differ from `best`'s."""
    by_count: dict[int, BiasedDomains] = {}
    for strength in _ALTERNATIVE_BIASES:
        # No bias merges further than one domain.
        for bias in (strength, -strength) if len(best) > 1 and 1 not in by_count else (strength,):
            if len(by_count) < _MAX_ALTERNATIVES and len(domains := decode(bias)) not in (0, len(best)):
                by_count.setdefault(len(domains), BiasedDomains(domains, bias))
    return list(by_count.values())

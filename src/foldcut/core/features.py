"""DistDom's inputs for one chain."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .arrays import Floats

PROFILE_WIDTH = 73
PROFILE_PARTS = {"pssm": slice(0, 21), "hmm": slice(26, 53), "frequencies": slice(53, 73)}
"""The columns that each come from one source. The five between them follow from the sequence."""
FEATURE_PARTS = (*PROFILE_PARTS, "distances")


@dataclass(frozen=True, eq=False)
class Features:
    """DistDom's inputs for one chain. Any part may be missing."""

    profile: Floats | None = None
    """L x 73."""
    distances: Floats | None = None
    """L x L, in angstroms."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each known part came from: pssm, hmm, frequencies and distances. By default, all are `supplied`."""

    def __post_init__(self) -> None:
        present = [
            part for part in FEATURE_PARTS if (self.distances if part == "distances" else self.profile) is not None
        ]
        sources = self.sources or dict.fromkeys(present, "supplied")
        object.__setattr__(self, "sources", {part: sources[part] for part in present if part in sources})

    @property
    def missing(self) -> set[str]:
        """The parts that are not known."""
        return set(FEATURE_PARTS) - set(self.sources)

    def fill_missing(self, other: Features) -> Features:
        """Return these features with each missing part taken from `other`."""
        profile = other.profile if self.profile is None else self.profile.copy()
        if self.profile is not None and profile is not None and other.profile is not None:
            for part in self.missing & PROFILE_PARTS.keys():
                profile[:, PROFILE_PARTS[part]] = other.profile[:, PROFILE_PARTS[part]]
        distances = self.distances if "distances" in self.sources else other.distances
        return Features(profile, distances, {**other.sources, **self.sources})

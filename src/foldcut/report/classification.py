"""Display text for a domain's superfamily, or for its topology and best hit where it has no superfamily."""

from collections.abc import Mapping
from typing import NamedTuple

from foldcut.annotate.superfamily import cath
from foldcut.core.domains import Domain

from .labels import format_confidence


class Classification(NamedTuple):
    """A superfamily or a topology. A code from another classification than CATH has no architecture or URL."""

    code: str
    name: str
    """The one short label, or the code if there is none."""
    is_topology: bool = False
    cath_name: str = ""
    aliases: str = ""
    architecture: str = ""
    """CATH's class and architecture."""
    url: str = ""

    @property
    def label(self) -> str:
        """The name, marked if only the topology is known."""
        return f"{self.name} (topology only)" if self.is_topology else self.name

    def __str__(self) -> str:
        return self.label if self.name == self.code else f"{self.label}, {self.code}"


def get_classification(domain: Domain, cath_names: Mapping[str, str]) -> Classification | None:
    """Return the superfamily of `domain`, or else its topology, or None. Names in `cath_names` take precedence."""
    if domain.superfamily:
        return _describe_superfamily(domain.superfamily, domain.superfamily_name, cath_names)._replace(
            aliases=domain.superfamily_aliases or ""
        )
    if code := domain.topology:
        name = cath.get_display_name(code, cath_names) or code
        return Classification(code, name, is_topology=True, architecture=cath.describe_architecture(code))
    return None


def describe_best_hit(domain: Domain, cath_names: Mapping[str, str]) -> str:
    """Return the best hit of a `domain` that has no superfamily, or else "". Names in `cath_names` take precedence."""
    if domain.superfamily or not domain.nearest_superfamily:
        return ""
    superfamily = _describe_superfamily(domain.nearest_superfamily, domain.nearest_name, cath_names)
    return f"uncertain best hit: {superfamily} (probability {format_confidence(domain.nearest_confidence or 0)})"


def _describe_superfamily(code: str, cath_name: str | None, cath_names: Mapping[str, str]) -> Classification:
    # A server with a newer reference library may return a code that the shipped table lacks.
    name = cath.get_display_name(code, cath_names) or cath_name or code
    if not cath.is_cath_code(code):
        return Classification(code, name)
    architecture, url = cath.describe_architecture(code), cath.get_cath_url(code)
    return Classification(code, name, False, cath_names.get(code) or cath_name or "", "", architecture, url)

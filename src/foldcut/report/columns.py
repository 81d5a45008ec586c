"""The numeric columns of the page's domain table, with the explanations shown under it."""

from collections.abc import Sequence
from typing import NamedTuple

from foldcut.core.domains import Domain


class Column(NamedTuple):
    """A numeric field of Domain."""

    field: str
    heading: str
    digits: int
    description: str

    def format_cell(self, domain: Domain) -> str:
        """Return the value for `domain` as text, which is empty if it has none."""
        value = getattr(domain, self.field)
        return "" if value is None else f"{value:.{self.digits}f}"


_COLUMNS = (
    Column(
        "group",
        "Rigid group",
        0,
        "Domains with the same number are predicted to move as one unit, as the two lobes of a kinase do.",
    ),
    Column(
        "mean_plddt",
        "pLDDT",
        1,
        "The structure predictor's mean confidence in the domain's residues, from 0 to 100. Under 70 is low.",
    ),
    Column(
        "radius_of_gyration",
        "Radius of gyration (Å)",
        1,
        "The root-mean-square distance of the C-alphas from their centre. At a given length, smaller is more compact.",
    ),
    Column(
        "long_range_contacts",
        "Contacts per residue",
        1,
        "The mean number of the domain's C-alphas within 10 Å of a residue and 9 or more positions from it in the "
        "chain. Higher is more tightly packed.",
    ),
    Column("helices", "Helices", 0, "The number of alpha helices, assigned from the C-alphas."),
    Column("strands", "Strands", 0, "The number of beta strands, assigned from the C-alphas."),
)


def select_columns(domains: Sequence[Domain]) -> list[Column]:
    """Return the columns for which one of `domains` has a value. The rigid group needs several domains."""
    columns = [column for column in _COLUMNS if any(map(column.format_cell, domains))]
    return [column for column in columns if column.field != "group" or len(domains) > 1]

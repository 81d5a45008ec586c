"""Commands that select and colour a chain's domains in PyMOL and ChimeraX, restricted to one object.

Neither program can quote arbitrary text safely, so names are reduced to alphanumerics and a few separators.
"""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Ints
from foldcut.core.chain import Chain
from foldcut.core.domains import Domain
from foldcut.core.result import Result
from foldcut.io.sources import StructureSource

from .palette import NO_DOMAIN_COLOUR, get_domain_colour

# Keywords of PyMOL's selection language. PyMOL appends an underscore to an object that has such a name.
_PYMOL_KEYWORDS = re.compile(
    "all|alt|and|around|b|backbone|beyond|bonded|center|chain|color|custom|elem|enabled|expand|extend|first|fixed|flag|"
    "gap|guide|het|hetatm|hydro|hydrogens|id|in|index|inorganic|label|last|like|masked|metals|model|name|neighbor|none|"
    "not|object|or|organic|origin|polymer|present|protected|q|rank|rep|resi|residue|resn|restrained|segi|segment|"
    "sidechain|solvent|ss|state|stereo|symbol|visible|within|x|y|z",
    re.IGNORECASE,
)


class ResidueSelection(NamedTuple):
    """A domain in the author's numbering. A range matches all insertion codes of the numbers that it covers."""

    ranges: list[tuple[int, int]]
    inserted: list[str]
    """The domain's residues with insertion codes, such as `52A`."""
    excluded: list[str]
    """The residues with insertion codes that `ranges` matches but that are outside the domain."""


class Viewer(ABC):
    """The command syntax of a molecular viewer."""

    title: str

    @abstractmethod
    def format_object_name(self, name: str) -> str:
        """Return `name` changed into a valid object name."""

    @abstractmethod
    def format_selection_name(self, name: str) -> str:
        """Return `name` changed into a valid selection name."""

    @abstractmethod
    def format_load(self, path: Path, format: str, name: str) -> str:
        """Return the command that opens `path`, in the `format` "pdb" or "cif", as the object `name`."""

    @abstractmethod
    def format_chain_selector(self, name: str | None, chain: str | None) -> str:
        """Return the selector for `chain` of the object `name`, or for all its protein if `chain` is None."""

    @abstractmethod
    def format_select(self, name: str, selector: str, residues: ResidueSelection) -> str:
        """Return the command that defines the selection `name` as `residues` within `selector`."""

    @abstractmethod
    def format_colour(self, selection: str, colour: str) -> str:
        """Return the command that gives `selection` the `#RRGGBB` `colour`."""

    def build_colour_commands(self, selector: str, chain: Chain, domains: dict[str, Domain]) -> list[str]:
        """Return commands that colour `selector` grey, and then select and colour each domain of `chain`.

        `domains` maps selection names to domains.
        """
        lines = [self.format_colour(selector, NO_DOMAIN_COLOUR)]
        for number, (name, domain) in enumerate(domains.items(), 1):
            lines.append(self.format_select(name, selector, _build_residue_selection(chain, domain)))
            lines.append(self.format_colour(name, get_domain_colour(number)))
        return lines


class PyMol(Viewer):
    """PyMOL's command syntax."""

    title = "PyMOL"

    def format_object_name(self, name: str) -> str:
        valid_name = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("_.-") or "structure"
        return f"{valid_name}_" if _PYMOL_KEYWORDS.fullmatch(valid_name) else valid_name

    def format_selection_name(self, name: str) -> str:
        return self.format_object_name(name)

    def format_load(self, path: Path, format: str, name: str) -> str:
        return f'load "{path}", {name}, format={format}'

    def format_chain_selector(self, name: str | None, chain: str | None) -> str:
        selector = f"model {name} and polymer"
        return selector if chain is None else f"{selector} and chain " + (chain or '""')

    def format_select(self, name: str, selector: str, residues: ResidueSelection) -> str:
        def join_terms(ranges: list[tuple[int, int]], inserted: list[str]) -> str:
            terms = [*ranges, *((residue,) for residue in inserted)]
            return "+".join("-".join(str(end).replace("-", "\\-") for end in term) for term in terms)

        exclusion = f" and not resi {join_terms([], residues.excluded)}" if residues.excluded else ""
        included = join_terms(residues.ranges, residues.inserted)
        return f"select {name}, {selector} and resi {included}{exclusion}, enable=0"

    def format_colour(self, selection: str, colour: str) -> str:
        return f"color 0x{colour[1:]}, {selection}"


class ChimeraX(Viewer):
    """ChimeraX's command syntax."""

    title = "ChimeraX"

    def format_object_name(self, name: str) -> str:
        return re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)

    def format_selection_name(self, name: str) -> str:
        valid_name = self.format_object_name(name)
        return valid_name if valid_name[0].isalpha() else f"d{valid_name}"

    def format_load(self, path: Path, format: str, name: str) -> str:
        return f'open "{path}" format {"mmcif" if format == "cif" else format} name "{name}"'

    def format_chain_selector(self, name: str | None, chain: str | None) -> str:
        selector = f'##name="{name}" & protein' if name else "#1 & protein"
        return selector if chain is None else f"{selector} & " + (f"/{chain}" if chain else '//chain_id=" "')

    def format_select(self, name: str, selector: str, residues: ResidueSelection) -> str:
        included = ",".join([*(f"{first}-{last}" for first, last in residues.ranges), *residues.inserted])
        exclusion = f" & ~:{','.join(residues.excluded)}" if residues.excluded else ""
        return f"name frozen {name} {selector} & :{included}{exclusion}"

    def format_colour(self, selection: str, colour: str) -> str:
        return f"color {selection} {colour}"


PYMOL, CHIMERAX = PyMol(), ChimeraX()


def is_chain_selectable(result: Result) -> bool:
    """Return whether a command can select the chain of `result` unambiguously by its name."""
    return not result.chain_alias and (not result.chain_name or _is_alphanumeric(result.chain_name))


def build_viewer_commands(result: Result) -> dict[str, str]:
    """Return the commands that colour the domains of `result`, by viewer title.

    They assume that the file is open: in PyMOL as an object named after the file, and in ChimeraX as model #1.
    """
    if result.chain is None or not (isinstance(result.source, StructureSource) and is_chain_selectable(result)):
        return {}
    commands = {}
    for viewer, name in ((PYMOL, PYMOL.format_object_name(result.id)), (CHIMERAX, None)):
        domains = {
            viewer.format_selection_name(result.domain_id(number)): domain for number, domain in result.numbered_domains
        }
        commands[viewer.title] = "\n".join(
            viewer.build_colour_commands(viewer.format_chain_selector(name, result.chain_name), result.chain, domains)
        )
    return commands


def _build_residue_selection(chain: Chain, domain: Domain) -> ResidueSelection:
    numbers: Ints = np.arange(1, len(chain) + 1) if chain.numbers is None else chain.numbers
    inserted = {
        index: f"{numbers[index]}{code}" for index, code in enumerate(chain.insertion_codes) if _is_alphanumeric(code)
    }
    positions = set(domain.residues.tolist())
    plain_numbers = np.unique(numbers[sorted(positions - inserted.keys())])
    runs = np.split(plain_numbers, np.flatnonzero(np.diff(plain_numbers) != 1) + 1)
    return ResidueSelection(
        [(int(run[0]), int(run[-1])) for run in runs if len(run)],
        [name for index, name in inserted.items() if index in positions],
        [name for index, name in inserted.items() if index not in positions and numbers[index] in plain_numbers],
    )


def _is_alphanumeric(name: str) -> bool:
    return name.isascii() and name.isalnum()

"""Names for CATH codes, from the shipped table of CATH 4.4's names and of UniProt's and Pfam's aliases."""

import functools
import gzip
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from foldcut.errors import SetupError
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY
from foldcut.io.tsv import open_text

CATH_TABLE_FILE = "cath.tsv.gz"
TOPOLOGY_SUFFIX = " (topology)"

_NAMES_LINE = re.compile(r"(\d+(?:\.\d+){2,3})\s+(?:\S+\s+:)?(.*)")
_SUPERFAMILY_CODE = re.compile(r"((\d+\.\d+)\.\d+)\.\d+")


class CathNode(NamedTuple):
    """A row of the shipped table: a class, architecture, topology or superfamily. A missing value is empty."""

    name: str = ""
    """CATH's own name."""
    aliases: str = ""
    """Up to three names that UniProt or Pfam give a superfamily's human members, joined by `; `."""
    display_name: str = ""


def is_cath_code(code: str) -> bool:
    """Return whether `code` is a CATH superfamily code. A user's reference library may have any other labels."""
    match = _SUPERFAMILY_CODE.fullmatch(code)
    return match is not None and match[2] in _load_nodes()


def get_topology(code: str) -> str | None:
    """Return the three-level topology code of the superfamily `code`, or None if that is not a CATH code."""
    return code.rpartition(".")[0] if is_cath_code(code) else None


def get_superfamily_name(code: str) -> str | None:
    """Return CATH's name for the superfamily `code`, or else its topology's name with ` (topology)`, or None."""
    topology_name = _get_node(get_topology(code)).name
    return _get_node(code).name or (topology_name + TOPOLOGY_SUFFIX if topology_name else None)


def get_aliases(code: str) -> str | None:
    """Return the names that UniProt or Pfam give the human members of superfamily `code`, joined by `; `, or None."""
    return _get_node(code).aliases or None


def get_display_name(code: str, overrides: Mapping[str, str] | None = None) -> str | None:
    """Return one short label for the superfamily or topology `code`, or None if CATH has no such code.

    CATH names many superfamilies after their first solved member, which misleads for the other members, so the label
    may be an alias instead. A name in `overrides`, which is keyed by code, takes precedence.

    >>> get_display_name("3.10.20.90"), get_display_name("2.60.120.290")
    ('Ubiquitin-like', 'CUB domain')
    """
    name = (overrides or {}).get(code) or _get_node(code).display_name
    if not name and (topology := get_topology(code)) and (name := get_display_name(topology, overrides) or ""):
        name += TOPOLOGY_SUFFIX
    return name or None


def describe_architecture(code: str) -> str:
    """Return the class and architecture of the CATH `code`, such as "Mainly Beta, Sandwich" for 2.60.40.10."""
    levels = code.split(".")
    return f"{_get_node(levels[0]).name}, {_get_node('.'.join(levels[:2])).name}"


def get_cath_url(code: str) -> str:
    """Return the URL of CATH's page for the superfamily `code`."""
    return f"https://www.cathdb.info/version/latest/superfamily/{code}"


def read_cath_names(path: Path) -> dict[str, str]:
    """Return the names by code in `path`: cath-names.txt (`CODE DOMAIN :name`) or cath-b-newest-names (`CODE name`)."""
    try:
        with open_text(path) as lines:
            matches = filter(None, map(_NAMES_LINE.match, lines))
            names = {match[1]: name for match in matches if (name := match[2].strip())}
    except (OSError, EOFError) as error:
        raise SetupError(f"CATH's names in {path} cannot be read: {error}") from None
    if not names:
        raise SetupError(f"{path} holds no names of CATH's; it should be cath-names.txt or cath-b-newest-names")
    return names


def _get_node(code: str | None) -> CathNode:
    return CathNode(*_load_nodes().get(code or "", "").split("\t"))


@functools.cache
def _load_nodes() -> dict[str, str]:
    """Return each code's remaining cells, unsplit, since a run needs few of the 8,000 rows."""
    lines = gzip.decompress((SHIPPED_MODEL_DIRECTORY / CATH_TABLE_FILE).read_bytes()).decode().splitlines()
    return dict(line.split("\t", 1) for line in lines[1:])

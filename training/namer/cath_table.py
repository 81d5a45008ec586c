"""Builds the shipped table of CATH's names, with each superfamily's aliases and its display name."""

import gzip
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from foldcut.annotate.superfamily.cath import TOPOLOGY_SUFFIX, CathNode
from foldcut.io.tsv import read_rows

from .display_names import DISPLAY_NAMES

_MAX_ALIASES = 3
_MIN_ALIAS_FRACTION = 0.08  # of the superfamily's human proteins
_MAX_PROTEINS_FOR_SINGLE_VOTE = 3  # in a larger superfamily, one protein's annotation may be a stray overlap
_MIN_DOMINANT_FRACTION, _MIN_TYPICAL_FRACTION = 0.7, 0.4
_MAX_CLUSTERS_PER_VOTE = 4  # beyond this, human proteins are too few to speak for the superfamily
_MAX_DISPLAY_LENGTH = 48
_GENERIC_WORDS = frozenset(
    {"atypical", "domain", "domains", "family", "like", "motif", "of", "protein", "region", "repeat", "repeats", "type"}
)
# The end of a name that CATH took from one PDB entry, as in "Potassium Channel Kv1.1; Chain A".
_ENTRY_SUFFIX = re.compile(r"(?:[\s;,.]*\b(?:chain:? \w|subunit \w{1,2}|domain ?\d)\b[\s;,.]*)+$|;\s*$", re.IGNORECASE)
_SHAPE_WORD = re.compile(
    r"fold\b|barrel|bundle|roll|plait|hairpin|propell|heli(x|cal|ces)|sandwich|trefoil|solenoid|\blike\b", re.IGNORECASE
)


def build_cath_table(names_path: Path, aliases_path: Path) -> bytes:
    """Return the content of the shipped table.

    Args:
        names_path: A table with the `code`, `name` and `s35_reps` (sequence clusters) of every node of CATH.
        aliases_path: A table with `superfamily`, `alias`, `source` (uniprot or pfam), `protein_count`, and the
            superfamily's `total_count` of proteins.
    """
    nodes = list(read_rows(names_path, ("code", "name", "s35_reps")))
    names = {node["code"]: node["name"] for node in nodes}
    votes = defaultdict(list)
    for row in read_rows(aliases_path, ("superfamily", "alias", "source", "protein_count", "total_count")):
        votes[row["superfamily"]].append(row)
    lines = ["\t".join(("code", *CathNode._fields))]
    for node in nodes:
        code, fractions = node["code"], select_aliases(votes[node["code"]])
        vote_count = sum(int(vote["protein_count"]) for vote in votes[code])
        has_few_votes = int(node["s35_reps"] or 0) > _MAX_CLUSTERS_PER_VOTE * vote_count
        display_name = _select_display_name(code, names, fractions, has_few_votes)
        lines.append("\t".join((code, node["name"], "; ".join(fractions), display_name)))
    return gzip.compress("\n".join([*lines, ""]).encode(), mtime=0)


def select_aliases(votes: Sequence[Mapping[str, str]]) -> dict[str, float]:
    """Return the commonest aliases in one superfamily's `votes`, each with its fraction of the proteins.

    A name whose words include, or are included in, those of a commoner name adds its votes to that name.
    """
    counts: dict[str, int] = {}
    for vote in sorted(votes, key=lambda vote: -int(vote["protein_count"])):
        alias = vote["alias"].replace(";", ",")
        if vote["source"] == "uniprot" and re.fullmatch(r"(?!.*-like)\S+|.* [A-Z]{2,}", alias):
            alias += " domain"  # UniProt's feature names omit the word, and "J" or "Death" alone says little
        words = _get_key_words(alias)
        if words and "unknown" not in words:
            duplicates = (other for other in counts if not (words - (key := _get_key_words(other)) and key - words))
            alias = next(duplicates, alias)
            counts[alias] = counts.get(alias, 0) + int(vote["protein_count"])
    total = max((int(vote["total_count"]) for vote in votes), default=0)
    min_count = max(_MIN_ALIAS_FRACTION * total, 1 + (total > _MAX_PROTEINS_FOR_SINGLE_VOTE))
    ranked = sorted(counts.items(), key=lambda item: -item[1])[:_MAX_ALIASES]
    return {alias: count / total for alias, count in ranked if count >= min_count}


def _get_key_words(alias: str) -> set[str]:
    return set(re.findall(r"\w+", alias.lower().replace("domain", " domain"))) - _GENERIC_WORDS


def _select_display_name(
    code: str, names: Mapping[str, str], alias_fractions: Mapping[str, float], has_few_votes: bool
) -> str:
    """Prefer CATH's name, unless it describes one PDB entry; then an alias; then the shape of the fold."""
    if code in DISPLAY_NAMES:
        return DISPLAY_NAMES[code]
    name, parent = names[code].rstrip("."), code.rpartition(".")[0]
    stem = _ENTRY_SUFFIX.sub("", name)
    if code.count(".") < 2:
        return name
    if code.count(".") == 2:  # Most members of a topology are unrelated to the protein that it is named after.
        stem = re.sub(r"\s*\(.*", "", stem)
        return stem if _SHAPE_WORD.search(stem) else names[parent]
    alias, fraction = next(iter(alias_fractions.items()), ("", 0.0))
    is_dominant = fraction >= _MIN_DOMINANT_FRACTION
    if name and stem == name and not (is_dominant and len(name) > max(_MAX_DISPLAY_LENGTH, len(alias))):
        return name
    if is_dominant and not has_few_votes:
        return alias
    if example := (alias if is_dominant or (not stem and fraction >= _MIN_TYPICAL_FRACTION) else stem):
        return example if re.search(r"\blike\b|(domain|family)$", example) else f"{example}-like"
    topology = _select_display_name(parent, names, {}, has_few_votes)
    return topology + (" (architecture)" if topology == names[parent.rpartition(".")[0]] else TOPOLOGY_SUFFIX)

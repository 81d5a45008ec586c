"""Scores a table of predictions against a table of true domains."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints
from foldcut.core.chopping import parse_chopping
from foldcut.errors import InputError, SetupError
from foldcut.io.tsv import open_text, read_rows

from .metrics import (
    Scores,
    score_chain,
    score_curve,
    score_uniprot_domains,
    stack_scores,
    summarise,
    summarise_curves,
    summarise_uniprot_domains,
)

_RESAMPLE_COUNT = 2000
_SPLIT_BY_CONVENTION = ("Protein kinase", "Peptidase S1")  # one domain in UniProt, and two in CATH

Key = tuple[str, str]


class Truth(NamedTuple):
    """One chain's reference domains."""

    labels: Ints
    ignored: Bools
    """The residues that are excluded from every metric except UniProt's."""
    uniprot_domains: list[Bools]
    """A residue mask for each of UniProt's curated domains. They may overlap."""
    ted_labels: Ints | None
    """TED's domains as published, if the table has them."""


class TableScores(NamedTuple):
    """The scores of one table of predictions, with one value per chain of the truth."""

    domains: Scores
    uniprot: Scores
    curves: Scores | None
    """None unless the table has boundary curves."""
    missing_count: int
    """The number of chains that the table lacks. They are scored as having no domain."""


def read_truth(path: Path) -> dict[Key, Truth]:
    """Return the reference domains in the table at `path`, by id and chain. The chain is empty without that column."""
    truth = {}
    for row in read_rows(path, ("id", "chopping", "sequence")):
        key = row["id"], row.get("chain", "")
        if key in truth:
            raise SetupError(f"{path} has two rows for {row['id']}")
        parse = partial(_parse_labels, length=len("".join(row["sequence"].split())), path=path, id=row["id"])
        ranges, names = row.get("uniprot_chopping", "").split(","), row.get("uniprot_names", "").split("|")
        uniprot_domains = [
            parse(residue_range) > 0
            for residue_range, name in zip_longest(ranges, names, fillvalue="")
            if residue_range and not name.startswith(_SPLIT_BY_CONVENTION)
        ]
        ted_labels = parse(row["ted_chopping"]) if "ted_chopping" in row else None
        truth[key] = Truth(parse(row["chopping"]), parse(row.get("unjudged", "")) > 0, uniprot_domains, ted_labels)
    if not truth:
        raise SetupError(f"{path} has no rows")
    return truth


def evaluate_table(truth: dict[Key, Truth], path: Path) -> TableScores:
    """Return the scores of the table of predictions at `path` against `truth`. Raise SetupError if no id matches."""
    rows = _match_rows(truth, path)
    has_curves = any("boundary" in row for row in rows.values())
    domains, uniprot, curves = [], [], []
    for key, reference in truth.items():
        row, length = rows.get(key, {"chopping": ""}), len(reference.labels)
        labels = _parse_labels(row.get("positions", row["chopping"]) or "", length, path, key[0])
        domains.append(score_chain(reference.labels, labels, reference.ignored))
        uniprot.append(score_uniprot_domains(reference.uniprot_domains, labels))
        if has_curves:
            is_boundary = np.array(row.get("boundary", np.zeros(length))) >= row.get("boundary_threshold", 1)
            curves.append(score_curve(reference.labels, is_boundary))
    curve_scores = stack_scores(curves) if has_curves else None
    return TableScores(stack_scores(domains), stack_scores(uniprot), curve_scores, len(truth) - len(rows))


def summarise_tables(truth_path: Path, paths: list[Path], *, intervals: bool) -> Iterator[dict[str, float]]:
    """Yield the metrics of each table in `paths` against the table at `truth_path`.

    Each table after the first also gets its paired IoU difference from the first. With `intervals`, every metric gets
    its 95% bootstrap interval. If the truth has UniProt's domains, so does the summary, beside TED's result on them.
    """
    truth, first_ious = read_truth(truth_path), None
    for path in paths:
        scores = evaluate_table(truth, path)
        summary = _aggregate(scores.domains, summarise, intervals) | {"missing": scores.missing_count}
        if uniprot_count := int(scores.uniprot["count"].sum()):
            summary |= {"n_uniprot": uniprot_count} | _aggregate(scores.uniprot, summarise_uniprot_domains, intervals)
            summary |= _summarise_ted(truth, intervals)
        if scores.curves is not None:
            summary |= _aggregate(scores.curves, summarise_curves, intervals=True)
        if first_ious is None:
            first_ious = scores.domains["iou"]
        else:
            summary |= _aggregate({"iou_diff": scores.domains["iou"] - first_ious}, _average_scores, intervals=True)
        yield summary


def _match_rows(truth: dict[Key, Truth], path: Path) -> dict[Key, dict[str, Any]]:
    rows: dict[Key, dict[str, Any]] = {}
    first_id = None
    for row in _read_predictions(path):
        first_id = first_id or row["id"]
        ids = (row["id"], row["id"].removeprefix("'"))
        keys = [(id, chain) for id in ids for chain in (row.get("chain", ""), "")]
        if key := next((key for key in keys if key in truth), None):
            if key in rows:
                raise SetupError(f"{path} has several rows for {row['id']}; give the truth a `chain` column")
            if row.get("length") and str(row["length"]) != str(length := len(truth[key].labels)):
                raise SetupError(f"{path}: {row['id']} has {row['length']} residues, and {length} in the truth")
            rows[key] = row
    if first_id is None:
        raise SetupError(f"{path} has no rows")
    if not rows:
        raise SetupError(
            f"no row of {path} matches the truth by id and chain: "
            f"the first id is {first_id!r} there, and {next(iter(truth))[0]!r} in the truth"
        )
    return rows


def _summarise_ted(truth: dict[Key, Truth], intervals: bool) -> dict[str, float]:
    """Return the UniProt metrics of TED's published domains, prefixed `ted_`, or none if `truth` lacks them."""
    rows = [
        score_uniprot_domains(reference.uniprot_domains, reference.ted_labels)
        for reference in truth.values()
        if reference.ted_labels is not None
    ]
    summary = _aggregate(stack_scores(rows), summarise_uniprot_domains, intervals) if rows else {}
    return {f"ted_{name}": value for name, value in summary.items()}


def _aggregate(scores: Scores, metrics: Callable[[Scores], dict[str, float]], intervals: bool) -> dict[str, float]:
    """Return `metrics(scores)`, with 95% bootstrap intervals over chains if `intervals` is set."""
    summary = metrics(scores)
    if intervals:
        count = len(next(iter(scores.values())))
        samples = np.random.default_rng(0).integers(count, size=(_RESAMPLE_COUNT, count))
        resampled = stack_scores(
            metrics({name: values[sample] for name, values in scores.items()}) for sample in samples
        )
        for name in [name for name in summary if name not in ("n", "n_multi")]:
            summary[f"{name}_low"], summary[f"{name}_high"] = _compute_interval(resampled[name])
    return summary


def _average_scores(scores: Scores) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in scores.items()}


def _compute_interval(values: Floats) -> list[float]:
    finite = values[~np.isnan(values)]
    return [float(bound) for bound in np.percentile(finite, [2.5, 97.5])] if len(finite) else [float("nan")] * 2


def _read_predictions(path: Path) -> Iterator[dict[str, Any]]:
    if ".jsonl" not in path.suffixes:
        yield from read_rows(path, ("id", "chopping"))
        return
    try:
        with open_text(path) as lines:
            yield from (json.loads(line) for line in lines if line.strip())
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be read as jsonl: {error}") from None


def _parse_labels(chopping: str, length: int, path: Path, id: str) -> Ints:
    try:
        return parse_chopping(chopping, length)
    except InputError as error:
        raise SetupError(f"{path}: {id}: {error}") from None

"""Metrics of agreement between predicted and true domains, for evaluation and training."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_true_runs
from foldcut.core.chopping import mark_boundary_residues, renumber_labels

MULTI_DOMAIN_BOUNDARY_RESIDUES = 10  # DistDom's minimum for a multi-domain chain
CORRECT_IOU = 0.8
SUCCESS_OVERLAP = 0.75  # the hybrid paper's criterion

MIN_GAP_LENGTH = 30  # the minimum length of a region in no domain that counts in `outside_taken`
SPURIOUS_FRACTION = 0.25  # a predicted domain with a smaller fraction in true domains is spurious
MAX_SMALL_DOMAIN_LENGTH, SMALL_FOUND_IOU = 65, 0.6

UNIPROT_FOUND_IOU = 0.6

POOLED_METRICS = ("outside_taken", "inside_kept", "spurious", "small_found")
"""These are pooled over chains: each chain has a count under the name, and a total under NAME_of."""

Scores = dict[str, Floats]
"""One array per metric, with one value per chain."""


def compute_f1(true: Bools, predicted: Bools) -> float:
    """Return the F1 score of the mask `predicted` against `true`, or 0 if both are empty."""
    return float(2 * (true & predicted).sum() / max(int(true.sum() + predicted.sum()), 1))


def compute_mcc(true: Bools, predicted: Bools) -> float:
    """Return the Matthews correlation coefficient of the masks `true` and `predicted`, or 0 if either is constant."""
    denominator = true.std() * predicted.std()
    return float(((true & predicted).mean() - true.mean() * predicted.mean()) / denominator) if denominator else 0.0


def score_chain(true: Ints, predicted: Ints, ignored: Bools | None = None) -> dict[str, float]:
    """Return each metric of one chain's `predicted` labels against its `true` labels, as docs/accuracy.md defines them.

    Residues in the mask `ignored` count in no metric.
    """
    from scipy.optimize import linear_sum_assignment

    if ignored is not None:
        true, predicted = renumber_labels(true[~ignored]), renumber_labels(predicted[~ignored])
    n_true, n_predicted = int(true.max()), int(predicted.max())
    joint = np.bincount(true * (n_predicted + 1) + predicted, minlength=(n_true + 1) * (n_predicted + 1))
    counts = joint.reshape(n_true + 1, n_predicted + 1)
    intersections, true_sizes = counts[1:, 1:], counts[1:].sum(1)
    predicted_sizes = counts[:, 1:].sum(0)
    ious = intersections / (true_sizes[:, None] + predicted_sizes - intersections)
    matching = linear_sum_assignment(ious, maximize=True)
    if n_true:
        iou = float(ious[matching] @ true_sizes[matching[0]] / true_sizes.sum())
        correct = int((ious[matching] >= CORRECT_IOU).sum()) / n_true
        overlap = float(intersections[linear_sum_assignment(intersections, maximize=True)].sum() / true_sizes.sum())
    else:
        iou = correct = overlap = float(n_predicted == 0)
    long_gaps = [predicted[start:end] for start, end in find_true_runs(true == 0) if end - start >= MIN_GAP_LENGTH]
    is_small = true_sizes <= MAX_SMALL_DOMAIN_LENGTH
    return {
        "outside_taken": sum(map(np.count_nonzero, long_gaps)),
        "outside_taken_of": sum(map(len, long_gaps)),
        "inside_kept": int(intersections.sum()),
        "inside_kept_of": int(true_sizes.sum()),
        "spurious": int((intersections.sum(0) < SPURIOUS_FRACTION * predicted_sizes).sum()),
        "spurious_of": n_predicted,
        "small_found": int((is_small[matching[0]] & (ious[matching] >= SMALL_FOUND_IOU)).sum()),
        "small_found_of": int(is_small.sum()),
        "iou": iou,
        "correct": correct,
        "count": float(n_true == n_predicted),
        "overlap75": float(n_true == n_predicted and overlap >= SUCCESS_OVERLAP),
        "f1": compute_f1(mark_boundary_residues(true), mark_boundary_residues(predicted)),
        "n_true": n_true,
        "n_predicted": n_predicted,
    }


def stack_scores(rows: Iterable[Mapping[str, float]]) -> Scores:
    """Return one array per metric, from `rows` that hold one chain's metrics each."""
    row_list = list(rows)
    return {metric: np.array([row[metric] for row in row_list], float) for metric in row_list[0]}


def score_chains(chains: Iterable[tuple[Ints, Ints] | tuple[Ints, Ints, Bools]]) -> Scores:
    """Return the scores of `chains`, each given as the arguments of `score_chain`."""
    return stack_scores(score_chain(*chain) for chain in chains)


def _average_where(values: Floats, mask: Bools) -> float:
    """Return the mean of `values` under `mask`, or NaN if the mask is empty."""
    return float(values[mask].mean()) if mask.any() else float("nan")


def summarise(scores: Scores) -> dict[str, float]:
    """Return each metric aggregated over the chains in `scores`."""
    multi, predicted_multi = scores["n_true"] > 1, scores["n_predicted"] > 1
    return {
        "n": len(multi),
        "n_multi": int(multi.sum()),
        **{metric: float(scores[metric].mean()) for metric in ("iou", "correct", "count", "overlap75")},
        **{f"{metric}_multi": _average_where(scores[metric], multi) for metric in ("iou", "correct", "f1")},
        "accuracy": float((multi == predicted_multi).mean()),
        "mcc": compute_mcc(multi, predicted_multi),
        **{name: float(scores[name].sum() / max(int(scores[f"{name}_of"].sum()), 1)) for name in POOLED_METRICS},
    }


def score_uniprot_domains(domains: Sequence[Bools], predicted: Ints) -> dict[str, float]:
    """Return one chain's totals for UniProt's `domains`, given as residue masks, against the `predicted` labels.

    Each is matched with the predicted domain of the highest IoU. UniProt annotates only some domains, so this measures
    recall alone.
    """
    sizes, ious = np.bincount(predicted), []
    for mask in domains:
        intersections = np.bincount(predicted[mask], minlength=len(sizes))
        ious.append(float((intersections / (sizes + mask.sum() - intersections))[1:].max(initial=0)))
    return {"count": len(ious), "found": sum(iou >= UNIPROT_FOUND_IOU for iou in ious), "iou": sum(ious)}


def summarise_uniprot_domains(scores: Scores) -> dict[str, float]:
    """Return the fraction of UniProt's domains that are found, and their mean IoU, pooled over `scores`."""
    count = int(scores["count"].sum())
    return {f"uniprot_{name}": float(scores[name].sum() / count) if count else np.nan for name in ("found", "iou")}


def score_curve(true: Ints, predicted_boundary: Bools) -> dict[str, float]:
    """Return the DistDom paper's metrics for one chain, from its `true` labels and the mask `predicted_boundary`."""
    true_boundary = mark_boundary_residues(true)
    hits = int((true_boundary & predicted_boundary).sum())
    return {
        "precision": hits / max(int(predicted_boundary.sum()), 1),
        "recall": hits / max(int(true_boundary.sum()), 1),
        "f1": compute_f1(true_boundary, predicted_boundary),
        "mcc": compute_mcc(true_boundary, predicted_boundary),
        "n_true": int(true.max()),
        "n_called": int(predicted_boundary.sum()),
    }


def summarise_curves(scores: Scores) -> dict[str, float]:
    """Return the DistDom paper's metrics aggregated over the chains in `scores`."""
    multi, predicted_multi = scores["n_true"] > 1, scores["n_called"] >= MULTI_DOMAIN_BOUNDARY_RESIDUES
    return {
        **{f"curve_{name}": _average_where(scores[name], multi) for name in ("precision", "recall", "f1", "mcc")},
        "curve_class_accuracy": float((multi == predicted_multi).mean()),
        "curve_class_mcc": compute_mcc(multi, predicted_multi),
    }

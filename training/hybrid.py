"""Trains the hybrid method's two stages, and exports them."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from foldcut.core.arrays import Floats, Ints
from foldcut.evaluation.metrics import score_chains, summarise
from foldcut.methods.hybrid.confidence import compute_calibration_features
from foldcut.methods.hybrid.features import KMeansPartitions
from foldcut.methods.hybrid.model import (
    ENSEMBLE_SIZE,
    HybridSettings,
    compute_first_stage_features,
    compute_second_stage_features,
    label_ordered_residues,
    load_stage,
)

from .dataset import Example
from .export import round_scores, write_model
from .hybrid_svm import SvmEnsemble, SvmSettings

# All were chosen on four folds of the training chains; docs/papers.md has the figures.
SETTINGS = HybridSettings(modularity_penalty=0.55, interface_penalty=0.15, contact_features=True, recount_margin=0.45)
FIRST_STAGE, SECOND_STAGE = SvmSettings(caution=0.15), SvmSettings(caution=0.35)


def select_cluster_representatives(examples: Sequence[Example]) -> list[Example]:
    """Return one of `examples` per cluster and domain count, since the paper's training set is non-redundant."""
    return list({(example.cluster, int(example.labels.max())): example for example in examples}.values())


def compute_stage_features(examples: Sequence[Example], settings: HybridSettings) -> tuple[Floats, Floats]:
    """Return the first and second stages' features (chains x features) of `examples` under `settings`."""
    first, second = [], []
    for example in examples:
        partitions = KMeansPartitions(np.asarray(example.coordinates), settings.majority_window)
        first.append(compute_first_stage_features(partitions, settings))
        second.append(compute_second_stage_features(partitions, settings))
    return np.array(first), np.array(second)


def fit_stages(first: Floats, second: Floats, counts: Ints, seed: int) -> tuple[SvmEnsemble, SvmEnsemble]:
    """Return both stages, fitted to the features `first` and `second` and the domain `counts`, with the random `seed`.

    As in the paper, the second stage is trained on the multi-domain chains that the first classifies correctly.
    """
    rng = np.random.default_rng(seed)
    first_stage = SvmEnsemble(first, counts > 1, FIRST_STAGE, rng)
    votes = (first_stage.compute_margins(first) > 0).sum(1)
    is_true_positive = (counts > 1) & (2 * votes > ENSEMBLE_SIZE)
    return first_stage, SvmEnsemble(second[is_true_positive], counts[is_true_positive] > 2, SECOND_STAGE, rng)


def fit_confidence(predictions: Sequence[tuple[Ints, float]], ious: Floats) -> dict[str, float]:
    """Return the weights of a logistic regression of `ious` on `predictions`, given as (labels, vote fraction)."""
    has_domains = [bool(labels.any()) for labels, _ in predictions]
    rows = [compute_calibration_features(*prediction) for prediction in compress(predictions, has_domains)]
    features, targets = [list(row.values()) for row in rows], ious[has_domains]
    # A fractional target is one positive sample weighted by the IoU, and one negative sample weighted by the rest.
    regression = LogisticRegression(alpha=0.1, fit_intercept=False).fit(
        features * 2, np.repeat([1, 0], len(rows)), np.concatenate([targets, 1 - targets])
    )
    return dict(zip(rows[0], regression.coef_[0].round(3).tolist(), strict=True))


def train_hybrid(
    train: Sequence[Example], valid: Sequence[Example], directory: Path, seed: int, command: str
) -> dict[str, float]:
    """Fit both stages to `train` with the random `seed`, export them to `directory`, and return the scores on `valid`.

    The confidence is calibrated on `valid`, and the card records `command`.
    Training takes seconds, so there is no checkpoint.
    """
    train = select_cluster_representatives(train)
    counts = np.array([example.labels.max() for example in train])
    stages = fit_stages(*compute_stage_features(train, SETTINGS), counts, seed)
    valid_features = compute_stage_features(valid, SETTINGS)
    first, second = (stage.to_onnx(features) for stage, features in zip(stages, valid_features, strict=True))
    exported = load_stage(first), load_stage(second)
    predictions = [label_ordered_residues(example.chain, *exported, SETTINGS)[:2] for example in valid]
    paired = zip(valid, predictions, strict=True)
    chain_scores = score_chains((example.labels, labels, example.ignored) for example, (labels, _) in paired)
    settings = {"hybrid": asdict(SETTINGS), "confidence": fit_confidence(predictions, chain_scores["iou"])}
    scores = round_scores(summarise(chain_scores))
    notes = {
        "command": command,
        "svm": {"first": asdict(FIRST_STAGE), "second": asdict(SECOND_STAGE)},
        "data": {"train": len(train), "valid": len(valid)},
        "valid_scores": scores,
    }
    files = {".first.onnx": first, ".second.onnx": second}
    write_model(directory, "hybrid", files, settings, notes, [example.id for example in train])
    return scores

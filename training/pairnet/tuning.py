"""Chooses an exported pair network's decoder settings, and fits its confidences, on validation chains."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import minimize

from foldcut.core.arrays import Floats, Ints, sigmoid
from foldcut.core.chopping import build_labels
from foldcut.core.domains import compute_mean_confidence
from foldcut.core.windows import stitch_windows
from foldcut.evaluation.metrics import Scores, score_chain, score_chains
from foldcut.methods.pairnet.alternatives import Domains, find_alternatives
from foldcut.methods.pairnet.confidence import ALTERNATIVE_FEATURES, CALIBRATION_FEATURES, compute_alternative_features
from foldcut.methods.pairnet.decoding import DecoderSettings
from foldcut.methods.pairnet.model import PairModel

from ..dataset import Example
from ..thresholds import select_best_cutoff

PRIOR_CONFIDENCE_WEIGHTS = dict.fromkeys(CALIBRATION_FEATURES, 0.0) | {"expected": 1.0}
"""With these weights a confidence is the map's own expected IoU."""
PRIOR_ALTERNATIVE_WEIGHTS = dict.fromkeys(ALTERNATIVE_FEATURES, 0.0) | {"constant": 2.0, "bias_strength": -0.4}

# Few choices, each tried once, since the validation set is small.
_CHOICES: dict[str, tuple[float, ...]] = {
    "link": (0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65),
    "inside": (0.45, 0.5),  # the IoU rises further below these, but so does `outside_taken`
    "switch_cost": (1.0, 2.0, 4.0, 8.0),
    "boundary_weight": (2.0, 8.0, 16.0),
}
_MIN_STANDARD_ERRORS = 1.5  # of the gain for which a default is given up
_F1_WEIGHT = 0.4
_PRIOR_STRENGTH = 0.3  # in chains


class DecoderTuner:
    """Runs the network of `model` once on the validation `examples`, and decodes its maps as often as needed."""

    def __init__(self, model: PairModel, examples: Sequence[Example]) -> None:
        self.model, self.examples = model, examples
        self.plans = [model.plan_chain(example.chain) for example in examples]
        outputs = model.iter_outputs(self.plans)
        self.maps = [[output.maps for output in islice(outputs, len(plan.spans))] for plan in self.plans]

    def decode(self) -> list[Domains]:
        """Return each example's domains, by the model's current settings."""
        return list(map(self.model.decode_domains, self.plans, self.maps, strict=True))

    def score(self, predicted: Sequence[Domains]) -> Scores:
        """Return the scores of each example's `predicted` domains."""
        pairs = zip(self.examples, predicted, strict=True)
        return score_chains(
            (example.labels, _to_labels(domains, example), example.ignored) for example, domains in pairs
        )

    def tune_decoder(self, link: float | None) -> DecoderSettings:
        """Set and return the decoder settings with the best IoU and boundary F1. A `link` is kept as it is."""

        @functools.cache
        def compute_objective(settings: DecoderSettings) -> Floats:
            self.model.decoder = settings
            scores = self.score(self.decode())
            return np.asarray(np.nan_to_num(scores["iou"] + _F1_WEIGHT * scores["f1"] * (scores["n_true"] > 1)))

        best, choices = self.model.decoder, dict(_CHOICES)
        if link:
            best = replace(best, link=link)
            del choices["link"]
        for name, values in choices.items():
            changes: list[dict[str, Any]] = [{name: value} for value in values]
            candidates = (replace(best, **change) for change in changes)
            candidate = max(candidates, key=lambda settings: compute_objective(settings).mean())
            gains = compute_objective(candidate) - compute_objective(best)
            if gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
                best = candidate
        self.model.decoder = best
        return best

    def choose_boundary_threshold(self) -> float:
        """Return the threshold on the boundary curve with the best F1."""
        curves = [np.zeros(len(plan.chain)) for plan in self.plans]
        for curve, plan, maps in zip(curves, self.plans, self.maps, strict=True):
            if maps:
                curve[plan.included_positions] = stitch_windows(plan.spans, [window.boundary for window in maps])
        return select_best_cutoff(self.examples, curves)[0]

    def fit_confidence(self, compute_features: Callable[[Example, Domains], Floats]) -> dict[str, float]:
        """Return the weights that predict a domain's IoU with its best true domain from `compute_features`."""
        pairs = [(example, domains) for example, domains in zip(self.examples, self.decode(), strict=True) if domains]
        if not pairs:
            return PRIOR_CONFIDENCE_WEIGHTS
        features = np.concatenate([compute_features(example, domains) for example, domains in pairs])
        ious = np.array([_get_best_iou(domain.residues, example) for example, domains in pairs for domain in domains])
        weights = np.array([len(domains) ** -0.5 for _, domains in pairs for _ in domains]) * ~np.isnan(ious)
        return _fit_logistic(features, np.nan_to_num(ious), weights, PRIOR_CONFIDENCE_WEIGHTS)

    def fit_alternative_confidence(self) -> dict[str, float]:
        """Return the weights that predict an alternative's IoU, as a fraction of the best segmentation's confidence."""
        features, fractions = [], []
        for example, plan, maps, best in zip(self.examples, self.plans, self.maps, self.decode(), strict=True):
            if best and example.labels.any():
                for alternative in find_alternatives(best, functools.partial(self.model.decode_domains, plan, maps)):
                    iou = score_chain(example.labels, _to_labels(alternative.domains, example), example.ignored)["iou"]
                    features.append(compute_alternative_features(best, alternative))
                    fractions.append(min(iou / compute_mean_confidence(best), 1.0))
        if not features:
            return PRIOR_ALTERNATIVE_WEIGHTS
        return _fit_logistic(np.array(features), np.array(fractions), np.ones(len(features)), PRIOR_ALTERNATIVE_WEIGHTS)


def _to_labels(domains: Domains, example: Example) -> Ints:
    return build_labels((domain.segments for domain in domains), len(example.sequence))


def _fit_logistic(features: Floats, targets: Floats, weights: Floats, prior: dict[str, float]) -> dict[str, float]:
    """Fit a weighted logistic regression to `targets` in [0, 1], regularised towards the coefficients in `prior`."""
    initial = np.array(list(prior.values()))

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        log_odds, deviation = features @ coefficients, coefficients - initial
        loss = weights @ (np.logaddexp(0, log_odds) - targets * log_odds) + _PRIOR_STRENGTH * deviation @ deviation
        return loss, features.T @ (weights * (sigmoid(log_odds) - targets)) + 2 * _PRIOR_STRENGTH * deviation

    return dict(zip(prior, minimize(compute_loss, initial, jac=True).x.round(4).tolist(), strict=True))


def _get_best_iou(residues: Ints, example: Example) -> float:
    """Return the IoU of a domain's `residues` with the best true domain, or NaN if most of them are ignored."""
    scored = residues[~example.ignored[residues]]
    if 2 * len(scored) < len(residues):
        return float("nan")
    sizes = np.bincount(example.labels)
    intersections = np.bincount(example.labels[scored], minlength=len(sizes))
    return float((intersections / (sizes + len(scored) - intersections))[1:].max(initial=0))

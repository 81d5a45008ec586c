"""Upgrades the settings of model cards from earlier releases. No other module handles their old forms."""

from typing import Any

import numpy as np

from foldcut.core.arrays import logit

type Settings = dict[str, Any]

_ADDED_PAIR_NETWORK_SETTINGS: Settings = {
    "decoder": {"least_affinity": 0.1, "min_expected_iou": 0.0},
    "min_segment_length": 5,
    "alternative_confidence": {
        "constant": 2.0,
        "bias_strength": -0.4,
        "log_ratio": 0.0,
        "is_single": 0.0,
        "log_domain_count": 0.0,
    },
}
_ADDED_SETTINGS: dict[str, Settings] = {
    "structnet": {
        **_ADDED_PAIR_NETWORK_SETTINGS,
        "windows": {"max_unwindowed_length": 1400, "window_length": 896, "min_overlap": 320},
        "anchor_separation": 0,
        "plddt_mask": {
            "smoothing_window": 5,
            "min_threshold": 50.0,
            "max_threshold": 70.0,
            "threshold_below_max": 20.0,
            "min_packed_plddt": 60.0,
            "min_packed_contacts": 5.0,
            "min_disorder_length": 10,
            "min_region_length": 12,
            "min_region_contacts_per_residue": 2.0,
            "sufficient_region_contacts": 120,
            "max_low_contact_length": 300,
            "min_interface_contacts": 20,
            "max_partner_separation": 1400,
        },
        "cleanup": {
            "max_loop_length": 25,
            "max_disulfide_domain_length": 0,
            "max_egf_length": 0,
            "min_fold_contacts": 0.7,
            "max_hairpin_length": 42,
            "max_hairpin_spread": 5.2,
            "max_hairpin_cysteines": 42,
        },
    },
    "seqnet": {
        **_ADDED_PAIR_NETWORK_SETTINGS,
        "windows": {"max_unwindowed_length": 1022, "window_length": 1022, "min_overlap": 320},
        "disorder_filter": None,
        "min_repeat_length": 40,
    },
    "hybrid": {
        "hybrid": {"interface_penalty": 0.0, "contact_features": False, "recount_margin": None},
        # Fitted for the SVMs that 0.2.0 shipped. Another model's calibration is approximate until it is trained again.
        "confidence": {
            "constant": 1.017,
            "votes": 1.075,
            "is_multi_domain": -0.547,
            "log_domain_count": -0.219,
            "log_domain_length": -1.124,
            "disorder": 0.152,
        },
    },
    "distdom": {"map": {"patch": 1}},
}
"""By model name: each setting added since 0.1.0, with the value that a card without it gets.

A nested dict fills in the card's group of that name, and creates the group if necessary.
"""


def migrate_settings(model_name: str, settings: Settings) -> None:
    """Upgrade `settings`, from the card of the model `model_name`, in place. Current settings are left unchanged."""
    if "calibrations" in settings:
        settings["confidence"] = _fit_confidence_weights(settings.pop("calibrations"))
    if "screen_threshold" in settings:
        settings["disorder_filter"] = {"threshold": settings.pop("screen_threshold"), "max_core_fraction": 0.18}
    _fill_missing(settings, _ADDED_SETTINGS.get(model_name, {}))


def _fill_missing(settings: Settings, defaults: Settings) -> None:
    for name, value in defaults.items():
        if isinstance(value, dict):
            _fill_missing(settings.setdefault(name, {}), value)
        else:
            settings.setdefault(name, value)


def _fit_confidence_weights(lines: dict[str, list[list[float]]]) -> dict[str, float]:
    """Convert 0.1.0's two calibration lines, for single- and multi-domain chains, to logistic weights.

    A logistic curve only approximates a line: the confidences of the models that 0.1.0 shipped change by up to 0.04.
    """
    single_slope, single_intercept = _fit_logit_line(*lines["single"])
    slope, intercept = _fit_logit_line(*lines["multi"])
    return {
        "constant": intercept,
        "expected": slope,
        "is_alone": single_intercept - intercept,
        "expected_if_alone": single_slope - slope,
        **dict.fromkeys(("log_length", "is_split", "looseness", "disorder", "fraying"), 0.0),
    }


def _fit_logit_line(raw_confidences: list[float], ious: list[float]) -> tuple[float, float]:
    """Return the slope and intercept of logit(IoU) against logit(raw confidence), for raw confidences from 0.5."""
    knots = np.array([pair for pair in zip(raw_confidences, ious, strict=True) if 0.5 <= pair[0] < 1])
    raw_logits, iou_logits = logit(knots, margin=0.005).T
    slope, intercept = np.polyfit(raw_logits, iou_logits, 1).tolist()
    return slope, intercept

"""Model cards: integrity and migration."""

import json

import numpy as np
import pytest

from foldcut import SetupError
from foldcut.core.arrays import logit, sigmoid
from foldcut.core.config import RuntimeConfig
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY, load_card
from foldcut.methods.hybrid.confidence import estimate_iou
from foldcut.methods.loading import load_method
from foldcut.methods.registry import METHODS


@pytest.mark.parametrize("name", [*METHODS, "features", "namer", "seqnamer"])
def test_each_card_matches_its_files(name):
    card = load_card(name)
    assert all(card.read(file.removeprefix(name)) for file in card.files)
    assert (SHIPPED_MODEL_DIRECTORY / f"{name}.ids.txt.gz").exists()


def test_a_card_from_a_later_release_is_refused(tmp_path):
    card = json.loads((SHIPPED_MODEL_DIRECTORY / "hybrid.json").read_text())
    (tmp_path / "hybrid.json").write_text(json.dumps(card | {"format": card["format"] + 1}))
    with pytest.raises(SetupError, match="newer foldcut"):
        load_card("hybrid", tmp_path)


@pytest.mark.parametrize("setting", ["confidence", "constant"])
def test_a_card_that_lacks_a_setting_is_refused(tmp_path, setting):
    for path in SHIPPED_MODEL_DIRECTORY.glob("structnet.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes().replace(f'"{setting}"'.encode(), b'"other"'))
    with pytest.raises(SetupError, match=f"lacks the setting '{setting}'"):
        load_method("structnet", RuntimeConfig("cpu", tmp_path))


def load_settings(directory, name, settings):
    (directory / f"{name}.json").write_text(
        json.dumps({"format": 1, "version": "old", "files": {}, "settings": settings})
    )
    return load_card(name, directory).settings


def test_migration_adds_missing_settings_and_keeps_stored_ones(tmp_path):
    stored = {"modularity_penalty": 0.75, "majority_window": 61, "interface_penalty": 0.3}
    migrated = load_settings(tmp_path, "hybrid", {"hybrid": stored})["hybrid"]
    assert migrated == stored | {"contact_features": False, "recount_margin": None}
    labels = np.ones(150, int)
    assert 0.8 < estimate_iou(labels, 1.0, load_card("hybrid", tmp_path).settings["confidence"]) < 0.95
    assert load_settings(tmp_path, "distdom", {"map": {"threshold": 8.0}})["map"] == {"threshold": 8.0, "patch": 1}


@pytest.mark.parametrize(
    ("single_ends", "multi_ends"),  # the IoU at raw confidences of 0 and 1, in the models that 0.1.0 shipped
    [((0.787, 0.989), (0.267, 0.951)), ((-0.324, 0.98), (0.345, 0.957))],
)
def test_migration_converts_calibration_lines_to_logistic_weights(tmp_path, single_ends, multi_ends):
    knots, raw = np.linspace(0, 1, 21), np.linspace(0.5, 0.995, 50)
    ends = {"single": single_ends, "multi": multi_ends}
    lines = {kind: [knots.tolist(), np.linspace(*ends[kind], 21).clip(0, 1).tolist()] for kind in ends}
    settings = load_settings(tmp_path, "structnet", {"calibrations": lines})
    weights = settings["confidence"]
    multi_logits = weights["constant"] + weights["expected"] * logit(raw)
    single_logits = multi_logits + weights["is_alone"] + weights["expected_if_alone"] * logit(raw)
    assert "calibrations" not in settings
    assert sigmoid(multi_logits) == pytest.approx(np.interp(raw, *lines["multi"]), abs=0.04)
    assert sigmoid(single_logits) == pytest.approx(np.interp(raw, *lines["single"]), abs=0.04)

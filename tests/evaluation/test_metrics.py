"""The evaluation metrics."""

import numpy as np
import pytest

from foldcut.core.chopping import parse_chopping
from foldcut.evaluation.metrics import score_chain, score_curve


def test_metrics_of_a_worked_example():
    true, predicted = parse_chopping("1-100,101-200", 200), parse_chopping("1-104,105-200", 200)
    scores = score_chain(true, predicted)
    assert scores["iou"] == pytest.approx((100 / 104 + 96 / 100) / 2)
    assert (scores["f1"], scores["overlap75"]) == (pytest.approx(0.6), 1)
    assert score_chain(true, parse_chopping("1-200", 200))["iou"] == 0.25
    assert score_chain(true, parse_chopping("", 200))["iou"] == 0
    curve = score_curve(true, (np.arange(200) >= 100) & (np.arange(200) < 120))
    assert (curve["precision"], curve["recall"]) == (0.25, 0.5)

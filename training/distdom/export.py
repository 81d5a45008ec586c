"""Exports DistDom, with its thresholds chosen on the validation chains."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from foldcut.core.arrays import Bools, Floats, sigmoid
from foldcut.errors import SetupError
from foldcut.evaluation.metrics import Scores, score_chains, score_curve, stack_scores, summarise, summarise_curves
from foldcut.inference.sessions import open_session
from foldcut.methods.distdom import BoundarySettings, MapSettings, segment_at_boundaries
from foldcut.methods.pairnet.network import Inputs

from ..dataset import Example
from ..export import fit_calibration, round_scores, to_onnx
from ..loop import ExportResult
from ..pairnet.task import to_tensors
from ..thresholds import CUTOFFS, select_best_cutoff
from .network import GATE_STEEPNESS, DistDomNetwork

_CPU = torch.device("cpu")
_AXES = {"profile": {1: "length"}, "pairs": {2: "length", 3: "length"}, "present": {1: "length"}}
# Slightly below the two thirds of the paper's test sets, since a false single-domain call also loses all boundaries.
_SINGLE_DOMAIN_FRACTION = 0.6
_GATE_THRESHOLDS = np.arange(-30, 31) / 10
_GATE_SMOOTHING = 0.3  # logits; without it, a few chains would decide the threshold
_PEAKS = CUTOFFS[1:60:2].tolist()
_MIN_FLOAT16_SIZE = 4096  # weights in a tensor
_FLOAT16_TOLERANCE = 0.02


def export_distdom(
    network: DistDomNetwork,
    valid: Sequence[Example],
    build_batch: Callable[[Example], Inputs],
    map_settings: MapSettings,
) -> ExportResult:
    """Export a trained network, with its thresholds and its confidence calibration.

    Args:
        network: The trained network. Its gate's threshold is set here.
        valid: The chains on which the thresholds and the calibration are fitted.
        build_batch: Returns the network's inputs for one chain.
        map_settings: The distance map preprocessing that `build_batch` applies.

    Returns:
        The ONNX graph, the card's settings and the scores on `valid`.
    """
    network.eval()
    with torch.no_grad():
        outputs = [network.predict_ungated(**to_tensors(build_batch(example), _CPU)) for example in valid]
    curves, gate_logits = zip(*outputs, strict=True)
    if network.gate:
        is_multi = np.array([example.is_multi_domain for example in valid])
        network.gate.threshold = select_gate_threshold(np.array(gate_logits), is_multi)
        gate_values = sigmoid(GATE_STEEPNESS * (np.array(gate_logits) - network.gate.threshold))
        curves = tuple(curve * gate_value for curve, gate_value in zip(curves, gate_values, strict=True))
    thresholds = _select_thresholds(valid, curves)
    scores = _score_thresholds(valid, curves, thresholds)
    raw_confidences = np.array([segment_at_boundaries(curve, thresholds)[1] for curve in curves])
    settings = {
        "map": asdict(map_settings),
        "cuts": asdict(thresholds),
        "calibration": fit_calibration(raw_confidences, scores["iou"]),
    }
    paired = zip(valid, curves, strict=True)
    curve_scores = stack_scores(score_curve(example.labels, curve >= thresholds.cutoff) for example, curve in paired)

    by_length = sorted(valid, key=lambda example: len(example.sequence))
    batches = [build_batch(by_length[index * (len(by_length) - 1) // 3]) for index in range(4)]
    graph = to_onnx(network, batches, _AXES)
    float16_graph = convert_weights_to_float16(graph)
    sessions = [open_session(content, "cpu") for content in (graph, float16_graph)]
    for batch in batches:
        exact, rounded = (session.run(None, batch)[0] for session in sessions)
        if not (error := np.abs(exact - rounded).max()) < _FLOAT16_TOLERANCE:
            raise SetupError(f"the half-precision graph differs by {error:.2g}, above {_FLOAT16_TOLERANCE}")
    return ExportResult(
        {".onnx": float16_graph}, settings, round_scores(summarise(scores) | summarise_curves(curve_scores))
    )


def select_gate_threshold(logits: Floats, is_multi: Bools) -> float:
    """Return the threshold on `logits` that best predicts `is_multi`, weighted to 60% single-domain chains."""
    predicted_multi = sigmoid((logits - _GATE_THRESHOLDS[:, None]) / _GATE_SMOOTHING)  # thresholds x chains
    recall = predicted_multi[:, is_multi].sum(1) / max(int(is_multi.sum()), 1)
    false_positive_rate = predicted_multi[:, ~is_multi].sum(1) / max(int((~is_multi).sum()), 1)
    gain = (1 - _SINGLE_DOMAIN_FRACTION) * recall - _SINGLE_DOMAIN_FRACTION * false_positive_rate
    return float(_GATE_THRESHOLDS[gain.argmax()])


def convert_weights_to_float16(content: bytes) -> bytes:
    """Return the ONNX graph `content` with its large weights stored as float16. It still computes in float32."""
    model = onnx.load_from_string(content)
    for weights in model.graph.initializer:
        if weights.data_type == TensorProto.FLOAT and np.prod(weights.dims) >= _MIN_FLOAT16_SIZE:
            name = weights.name
            weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights).astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=TensorProto.FLOAT))
    return bytes(model.SerializeToString())


def _select_thresholds(examples: Sequence[Example], curves: Sequence[Floats]) -> BoundarySettings:
    """Select the paper's cut-off, then the peak height for a first boundary, then that for further boundaries."""

    def compute_objective(thresholds: BoundarySettings) -> float:
        summary = summarise(_score_thresholds(examples, curves, thresholds))
        return summary["mcc"] + summary["iou"] + float(np.nan_to_num(summary["f1_multi"]))

    cutoff = select_best_cutoff(examples, curves)[0]
    peak = max((BoundarySettings(cutoff, height, 1.0) for height in _PEAKS), key=compute_objective).peak
    return max((BoundarySettings(cutoff, peak, height) for height in _PEAKS if height >= peak), key=compute_objective)


def _score_thresholds(examples: Sequence[Example], curves: Sequence[Floats], thresholds: BoundarySettings) -> Scores:
    paired = zip(examples, curves, strict=True)
    return score_chains(
        (example.labels, segment_at_boundaries(curve, thresholds)[0], example.ignored) for example, curve in paired
    )

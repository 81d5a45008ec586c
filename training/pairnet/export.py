"""Exports a pair network, with its decoder's settings and its confidence fitted on the validation chains."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from foldcut.core.arrays import Floats, round_up
from foldcut.evaluation.metrics import summarise
from foldcut.methods.pairnet.decoding import DecoderSettings
from foldcut.methods.pairnet.model import PairModel
from foldcut.methods.pairnet.network import RESIDUES_PER_COARSE_TOKEN, Inputs, get_chain_length, pad_and_stack

from ..dataset import Example
from ..export import round_scores, to_onnx, write_model
from ..loop import ExportResult
from .task import PairTask
from .tuning import PRIOR_ALTERNATIVE_WEIGHTS, PRIOR_CONFIDENCE_WEIGHTS, DecoderTuner

_MIN_SEGMENT_LENGTH = 5
_MIN_EXPECTED_IOU = 0.25  # a higher one loses UniProt's small domains on the validation sets


def export_pair_network(task: PairTask, extras: ExportResult) -> ExportResult:
    """Export the model of `task`, with the files and settings in `extras` that it needs beside its network.

    The settings are chosen with the exported graph, as it is served. Returns the files, settings and validation scores.
    """
    included = (example for example in map(task.mask_example, task.valid) if example.labels.any())
    files = _export_graphs(task, list(included)[:4]) | extras.files
    settings = {
        "decoder": asdict(DecoderSettings(min_expected_iou=_MIN_EXPECTED_IOU)),
        "confidence": PRIOR_CONFIDENCE_WEIGHTS,
        "alternative_confidence": PRIOR_ALTERNATIVE_WEIGHTS,
        "boundary_threshold": 0.5,
        "min_segment_length": _MIN_SEGMENT_LENGTH,
        **extras.settings,
    }
    with tempfile.TemporaryDirectory() as directory:

        def load_model() -> PairModel:
            write_model(Path(directory), task.method, files, settings, {}, [])
            return task.load_exported_model(Path(directory))

        tuner = DecoderTuner(load_model(), task.valid)
        settings["decoder"] = asdict(tuner.tune_decoder(task.settings.link))
        settings["boundary_threshold"] = tuner.choose_boundary_threshold()
        settings["confidence"] = tuner.fit_confidence(task.compute_calibration_features)
        tuner.model = load_model()
        settings["alternative_confidence"] = tuner.fit_alternative_confidence()
    return ExportResult(files, settings, round_scores(summarise(tuner.score(tuner.decode()))))


def _export_graphs(task: PairTask, examples: Sequence[Example]) -> dict[str, bytes]:
    """Return a graph for one chain on a CPU, and one that masks a batch's padding, for a GPU."""

    def build_batch(chains: Sequence[Inputs], length: int) -> dict[str, Floats]:
        tensors = task.prepare_batch(pad_and_stack(chains, length), torch.device("cpu"))
        return {name: values.numpy() for name, values in tensors.items()}

    chains = [task.build_inputs(example) for example in examples] * 2
    # Each batch has more padding than the last, since the export needs different sizes.
    size = round_up(max(map(get_chain_length, chains)), RESIDUES_PER_COARSE_TOKEN)
    singles = [build_batch([chain], size + RESIDUES_PER_COARSE_TOKEN * index) for index, chain in enumerate(chains[:4])]
    axes = {name: {2: "length", 3: "length"} if name == "pairs" else {1: "length"} for name in [*chains[0], "present"]}
    files = {}
    for suffix, padded in ((".onnx", False), (".padded.onnx", True)):
        for network in (module for module in task.model.modules() if hasattr(module, "padded")):
            network.padded = padded  # type: ignore[assignment]
        batches = [build_batch(chains, size + 64), *singles] if padded else singles
        free_axes = {name: {0: "batch", **lengths} if padded else lengths for name, lengths in axes.items()}
        files[suffix] = to_onnx(task.model, batches, free_axes, cpu_only=not padded)
    return files

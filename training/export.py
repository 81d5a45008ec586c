"""Exports a trained network as ONNX files that are checked against torch, and a model card."""

import gzip
import hashlib
import json
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats, Ints
from foldcut.errors import SetupError
from foldcut.inference.cards import CARD_FORMAT
from foldcut.inference.sessions import open_session, optimize_graph
from foldcut.io.files import write_atomically

from .simplify import make_reshapes_constant

_TOLERANCE = 5e-3


def to_onnx(
    model: nn.Module,
    batches: Sequence[Mapping[str, Floats | Ints]],
    free_axes: Mapping[str, Mapping[int, str]],
    *,
    cpu_only: bool = False,
) -> bytes:
    """Return `model` as an optimised ONNX graph. Raise SetupError if its outputs differ from torch's.

    Args:
        model: The network.
        batches: Inputs by name, which must differ in each dynamic size. The first is traced, and all are checked.
        free_axes: The names of each input's dynamic axes, in the order of the model's parameters.
        cpu_only: Whether to allow fused operators that only the CPU provider has.
    """
    model = model.cpu().eval().to(memory_format=torch.contiguous_format)
    tensors = [{name: torch.from_numpy(values) for name, values in batch.items()} for batch in batches]
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), tempfile.NamedTemporaryFile() as traced:
        arguments = tuple(tensors[0][name] for name in free_axes)
        torch.onnx.export(
            model,
            arguments,
            traced.name,
            input_names=list(free_axes),
            dynamic_axes=free_axes,
            opset_version=18,
            dynamo=False,
        )
        simplified = make_reshapes_constant(Path(traced.name).read_bytes(), batches)
        content = optimize_graph(simplified, cpu_only=cpu_only)
        session = open_session(content, "cpu")
        for batch, inputs in zip(batches, tensors, strict=True):
            outputs = model(**inputs)
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            for expected, actual in zip(outputs, session.run(None, batch), strict=True):
                if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
                    error = np.abs(actual - expected.numpy()).max()
                    raise SetupError(f"the exported graph differs from torch by {error:.2g}; the limit is {_TOLERANCE}")
    return content


def read_initialisers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Return the constant tensors of `graph`, by name."""
    return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}


def write_model(
    directory: Path,
    name: str,
    files: Mapping[str, bytes],
    settings: dict[str, Any],
    notes: dict[str, Any],
    ids: Sequence[str],
) -> None:
    """Write the model `name` to `directory`: its `files` by suffix, its training `ids`, and its card.

    The card holds `settings` and `notes`. Its version is a digest of the files and settings, which decide the results.
    """
    checksums = {name + suffix: hashlib.sha256(content).hexdigest() for suffix, content in files.items()}
    version = hashlib.sha256(json.dumps([checksums, settings], sort_keys=True).encode()).hexdigest()[:8]
    card = {"format": CARD_FORMAT, "name": name, "version": version, "files": checksums, "settings": settings, **notes}
    directory.mkdir(parents=True, exist_ok=True)
    for suffix, content in files.items():
        write_atomically(directory / (name + suffix), content)
    write_atomically(
        directory / f"{name}.ids.txt.gz", gzip.compress("".join(f"{id}\n" for id in ids).encode(), mtime=0)
    )
    write_atomically(directory / f"{name}.json", (json.dumps(card, indent=1) + "\n").encode())


def round_scores(scores: Mapping[str, float]) -> dict[str, float]:
    """Return `scores` rounded for a model card, without those that are NaN."""
    return {name: round(value, 4) for name, value in scores.items() if not np.isnan(value)}


def fit_calibration(raw: Floats, ious: Floats) -> list[list[float]]:
    """Return np.interp knots of the regression line from the `raw` confidences to `ious`, clipped to [0, 1]."""
    knots = np.linspace(0, 1, 21)
    slope = max(np.cov(raw, ious)[0, 1] / raw.var(ddof=1), 0.0) if len(raw) > 1 and raw.var() > 1e-6 else 1.0
    line = ious.mean() + slope * (knots - raw.mean())
    return [knots.round(3).tolist(), line.clip(0, 1).round(4).tolist()]

"""One stage of the hybrid method: nine SVMs that vote, fitted with scikit-learn and exported as one graph."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.svm import SVC

from foldcut.core.arrays import Bools, Floats
from foldcut.errors import SetupError
from foldcut.inference.sessions import open_session
from foldcut.methods.hybrid.model import ENSEMBLE_SIZE

_TOLERANCE = 1e-2
_MIN_STANDARD_DEVIATION = 1e-3  # of a feature's logarithm


@dataclass(frozen=True)
class SvmSettings:
    """The hyperparameters of one stage."""

    caution: float
    """The minimum margin of a vote for more domains. The training classes are balanced, but real chains are not."""
    cost: float = 3.0
    gamma: float = 0.3
    """Of the RBF kernel, on features whose variances sum to 1."""
    ridge: float = 0.03
    """Added to each variance in whitening, so that features which nearly repeat each other do not magnify noise."""


class SvmEnsemble:
    """Nine SVMs, each trained on the whole minority class and an equally large random sample of the majority."""

    def __init__(self, features: Floats, has_more: Bools, settings: SvmSettings, rng: np.random.Generator) -> None:
        minority, majority = sorted((np.flatnonzero(has_more), np.flatnonzero(~has_more)), key=len)
        if len(minority) == 0 or len(features) <= features.shape[1]:
            raise SetupError("hybrid needs more training chains, with one, with two and with more domains")
        self.settings = settings
        # An RBF kernel cannot extrapolate, so features are clipped to their training range.
        self.low, self.high = features.min(0), features.max(0)
        logs = np.log(features, dtype=np.float64)  # chains x features
        self.mean, self.whitening = logs.mean(0), _compute_whitening(logs, settings.ridge)
        self.points = self._transform_features(features)
        self.subsets = [
            np.concatenate([minority, rng.choice(majority, len(minority), replace=False)]) for _ in range(ENSEMBLE_SIZE)
        ]
        self.svms = [
            SVC(C=settings.cost, gamma=settings.gamma).fit(self.points[subset], has_more[subset])
            for subset in self.subsets
        ]

    def _transform_features(self, features: Floats) -> Floats:
        logs = np.log(features.clip(self.low, self.high), dtype=np.float64)
        return np.asarray((logs - self.mean) @ self.whitening)

    def compute_margins(self, features: Floats) -> Floats:
        """Return the margins (chains x 9) for `features`. A positive margin is a vote for more domains."""
        points = self._transform_features(features)
        margins: Floats = np.column_stack([svm.decision_function(points) for svm in self.svms])
        return margins - self.settings.caution

    def to_onnx(self, test_features: Floats) -> bytes:
        """Return one ONNX graph for all nine SVMs, verified against scikit-learn on `test_features`.

        The SVMs share most support vectors, so the graph computes each kernel value once.
        """
        duals = np.zeros((len(self.points), ENSEMBLE_SIZE))
        for column, (subset, svm) in enumerate(zip(self.subsets, self.svms, strict=True)):
            duals[subset[svm.support_], column] = svm.dual_coef_[0]
        is_support, gamma = duals.any(1), self.settings.gamma
        vectors = self.points[is_support]
        constants = {
            "low": self.low,
            "high": self.high,
            "mean": self.mean,
            "whitening": self.whitening,
            "vectors": 2 * gamma * vectors.T,
            "vector_terms": -gamma * (vectors**2).sum(1),
            "gammas": np.full((len(self.low), 1), gamma),
            "duals": duals[is_support],
            "intercepts": np.array([svm.intercept_[0] for svm in self.svms]) - self.settings.caution,
        }
        nodes = [
            ("Max", "features low", "raised"),
            ("Min", "raised high", "clipped"),
            ("Log", "clipped", "logs"),
            ("Sub", "logs mean", "centred"),
            ("MatMul", "centred whitening", "points"),
            ("Gemm", "points vectors vector_terms", "products"),
            ("Mul", "points points", "squares"),
            ("MatMul", "squares gammas", "norm_term"),
            ("Sub", "products norm_term", "exponents"),
            ("Exp", "exponents", "kernel"),
            ("Gemm", "kernel duals intercepts", "margins"),
        ]
        graph = helper.make_graph(
            [helper.make_node(operator, inputs.split(), [output]) for operator, inputs, output in nodes],
            "svm_votes",
            [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["chains", len(self.low)])],
            [helper.make_tensor_value_info("margins", TensorProto.FLOAT, ["chains", ENSEMBLE_SIZE])],
            [numpy_helper.from_array(values.astype(np.float32), name) for name, values in constants.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        onnx.checker.check_model(model)
        content: bytes = model.SerializeToString()
        exported = open_session(content, "cpu").run(None, {"features": test_features})[0]
        if not (difference := np.abs(exported - self.compute_margins(test_features)).max()) < _TOLERANCE:
            raise SetupError(f"the exported SVMs differ from scikit-learn's by {difference:.2g}, above {_TOLERANCE}")
        return content


def _compute_whitening(values: Floats, ridge: float) -> Floats:
    """Return the matrix that maps centred `values` to uncorrelated columns whose variances sum to 1."""
    deviations = np.maximum(values.std(0), _MIN_STANDARD_DEVIATION)
    variances, axes = np.linalg.eigh(np.cov((values / deviations).T))
    total = (variances / (variances + ridge)).sum()
    return np.asarray(axes / deviations[:, None] / np.sqrt((variances + ridge) * total))

"""The method registry. A new method is one module and one entry here.

It imports nothing heavy, so that the command line starts quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from foldcut.core.limits import MAX_DENSE_RESIDUES, MAX_RESIDUES

if TYPE_CHECKING:
    from foldcut.core.arrays import Floats
    from foldcut.core.chain import Chain
    from foldcut.core.domains import Segmentation
    from foldcut.core.features import Features
    from foldcut.core.options import PredictionOptions
    from foldcut.errors import FoldcutError

InputKind = Literal["structure", "sequence"]


class Prediction(NamedTuple):
    """A method's output for one chain."""

    segmentation: Segmentation
    esm_states: Floats | None = None
    """ESM-2's last layer (L x width), if the method computed it and `options.needs_superfamilies`."""


class Method(Protocol):
    """A segmentation method. Its class is called with a RuntimeConfig."""

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> Sequence[Prediction | FoldcutError]:
        """Return a prediction or an error for each of `chains`, independently of the others.

        It may read only the `options` that are part of their `batch_key`.
        """


class FeatureSupplier(Protocol):
    """Completes chains' missing features."""

    def complete_features(self, chains: Sequence[Chain]) -> Sequence[Features | FoldcutError]:
        """Return the complete features, or an error, for each of `chains`."""


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """A method's properties, available without loading it. Its model card has the same name."""

    name: str
    input_kind: InputKind
    cost_per_residue: float
    """Approximate milliseconds of one core per residue, used to size batches."""
    max_residues: int = MAX_RESIDUES
    uses_features: bool = False
    """Whether it uses DistDom's features, and so the user's profiles and databases."""
    uses_gpu: bool = True
    implementation: str
    """module:class, imported on first use."""
    summary: str
    """A one-line description for `--help`."""


_SPECS = (  # the first for each kind of input is its default
    MethodSpec(
        name="structnet",
        input_kind="structure",
        cost_per_residue=0.01,
        implementation="foldcut.methods.structnet:StructNet",
        summary="a network on the C-alpha geometry, and the default for a structure",
    ),
    MethodSpec(
        name="hybrid",
        input_kind="structure",
        cost_per_residue=0.008,
        uses_gpu=False,
        implementation="foldcut.methods.hybrid.model:Hybrid",
        summary="the published SVM and K-means method, which is less accurate",
    ),
    MethodSpec(
        name="seqnet",
        input_kind="sequence",
        cost_per_residue=0.7,
        implementation="foldcut.methods.seqnet:SeqNet",
        summary="a network on the ESM-2 language model, and the default for a sequence",
    ),
    MethodSpec(
        name="distdom",
        input_kind="sequence",
        cost_per_residue=1.0,
        max_residues=MAX_DENSE_RESIDUES,
        uses_features=True,
        implementation="foldcut.methods.distdom:DistDom",
        summary="the published DistDom, which can use your alignments, and whose pieces cover the whole chain",
    ),
)
METHODS = {spec.name: spec for spec in _SPECS}

FEATURES_SPEC = MethodSpec(
    name="features",
    input_kind="sequence",
    cost_per_residue=0.9,
    max_residues=MAX_DENSE_RESIDUES,
    uses_features=True,
    implementation="foldcut.features.builder:FeatureBuilder",
    summary="DistDom's profile and distance map",
)
"""The computation of DistDom's features, which is not a method but runs on the same workers."""


def get_methods_for_input(input_kind: InputKind) -> list[MethodSpec]:
    """Return the methods that take inputs of `input_kind`, with the default first."""
    return [spec for spec in _SPECS if spec.input_kind == input_kind]

"""Builds ESM-2's ONNX graph directly from its safetensors, without torch.

Inputs: `tokens` (B x S), `is_residue` (B x S) and `mixes` (K x used heads). Outputs: `embedding` (B x S x width), the
last layer, and `pairs` (B x K x S x S). Each of the K maps is what ESM-2's contact head computes before its bias, with
that mix as its weights.

Only the heads that the mixes use have their attention materialized, one layer at a time. The others go through a fused
operator that keeps no map, at under half the cost.

The int8 graph, for CPUs, takes one unpadded chain: its activation scales come from that chain alone.
The float graph, for GPUs, takes a padded batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from foldcut.core.arrays import Bools, Floats

from .encoder import PAD_TOKEN

Weights = Callable[[str], Floats]
"""Returns the checkpoint's tensor of a name."""

TOKEN_DROPOUT_SCALE = 0.88
"""ESM-2 was trained with 12% of its tokens zeroed, and scales their embeddings to match."""

_ORT = "com.microsoft"
_POSITIONS = 1024
_MIN_HEADS_PER_SUM = 12  # adding to the K maps costs about as much as this many heads
_WEIGHT_LEVELS = 63  # 7 bits, since AVX2's integer multiply saturates with 8


def get_attention_name(layer: int) -> str:
    """Return the name in the graph of the attention (B x used heads x S x S) of the layer with index `layer`."""
    return f"attention_{layer}"


class GraphBuilder:
    """Collects a graph's nodes and constants, whose generated names start with `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, values: NDArray[Any] | list[int] | float) -> str:
        """Add `values` as an initializer, with floats as float32, and return its name."""
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"{self._prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, op_type: str, *inputs: str, name: str = "", domain: str = "", **attributes: Any) -> str:
        """Add a node of `op_type` in `domain` with `inputs` and `attributes`, and return its output's `name`."""
        output = name or f"{self._prefix}v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, list(inputs), [output], domain=domain, **attributes))
        return output

    def reshape(self, values: str, *shape: int) -> str:
        """Return the name of `values` reshaped to `shape`, in which 0 keeps a dimension."""
        return self.add_node("Reshape", values, self.add_constant(list(shape)))

    def concat(self, parts: Sequence[str], axis: int) -> str:
        """Return the name of `parts` concatenated along `axis`."""
        return self.add_node("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def split(self, values: str, sizes: Sequence[int]) -> list[str]:
        """Split `values` along the last axis into `sizes`. A part of size 0 gets an empty name."""
        outputs = [f"{self._prefix}v{len(self.nodes)}_{index}" if size else "" for index, size in enumerate(sizes)]
        nonzero_sizes = self.add_constant([size for size in sizes if size])
        self.nodes.append(helper.make_node("Split", [values, nonzero_sizes], list(filter(None, outputs)), axis=-1))
        return outputs


class _TransformerBuilder(GraphBuilder):
    """Adds the transformer's nodes, with one method for each sublayer."""

    def __init__(self, weights: Weights, heads: int, int8: bool) -> None:
        super().__init__()
        self.weights, self.heads, self.int8 = weights, heads, int8
        self.token_table = weights("esm.embeddings.word_embeddings.weight")
        self.head_width = self.token_table.shape[1] // heads
        frequencies = weights("esm.encoder.layer.0.attention.self.rotary_embeddings.inv_freq")
        angles = np.outer(np.arange(_POSITIONS), frequencies)
        self.rotation = self.add_constant([0]), self.add_constant(np.cos(angles)), self.add_constant(np.sin(angles))
        self.padding_bias = self.key_mask = ""
        if not int8:
            is_padding = self.add_node("Equal", "tokens", self.add_constant([PAD_TOKEN]))
            bias = self.add_node(
                "Mul", self.add_node("Cast", is_padding, to=TensorProto.FLOAT), self.add_constant(-1e9)
            )
            self.padding_bias = self.reshape(bias, 0, 1, 1, -1)
            self.key_mask = self.add_node("Cast", self.add_node("Not", is_padding), to=TensorProto.INT32)

    def add_layer_norm(self, values: str, layer: str, name: str = "") -> str:
        scale, shift = (self.add_constant(self.weights(f"{layer}.{part}")) for part in ("weight", "bias"))
        return self.add_node("LayerNormalization", values, scale, shift, epsilon=1e-5, name=name)

    def add_linear(self, values: str, weight: Floats, bias: Floats) -> str:
        """Add a linear layer. `weight` is outputs x inputs, as in the checkpoint."""
        if not self.int8:
            return self.add_node(
                "Add", self.add_node("MatMul", values, self.add_constant(weight.T)), self.add_constant(bias)
            )
        scales = np.maximum(np.abs(weight).max(1), 1e-12) / _WEIGHT_LEVELS
        levels = self.add_constant(np.rint(weight.T / scales).astype(np.int8))
        return self.add_node(
            "DynamicQuantizeMatMul", values, levels, self.add_constant(scales), "", self.add_constant(bias), domain=_ORT
        )

    def get_dense_weights(self, layer: str) -> tuple[Floats, Floats]:
        return self.weights(f"{layer}.weight"), self.weights(f"{layer}.bias")

    def add_attention(self, state: str, layer_index: int, head_mask: Bools) -> str:
        """Add one layer's self-attention, with the heads reordered so that those in `head_mask` come first."""
        layer = f"esm.encoder.layer.{layer_index}.attention"
        order = np.argsort(~head_mask, kind="stable")
        channels = (order[:, None] * self.head_width + np.arange(self.head_width)).ravel()
        used_count = int(head_mask.sum())
        widths = [used_count * self.head_width, (self.heads - used_count) * self.head_width]

        # Queries, keys and values come from one product, so that its input is quantised once.
        factors = {"query": self.head_width**-0.5, "key": 1.0, "value": 1.0}
        parts = [
            [array[channels] * factors[name] for array in self.get_dense_weights(f"{layer}.self.{name}")]
            for name in factors
        ]
        weight, bias = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        projected = self.split(
            self.add_linear(self.add_layer_norm(state, f"{layer}.LayerNorm"), weight, bias), widths * 3
        )

        attended = []
        if used_count:
            attended.append(self._add_explicit_attention(projected[0::2], used_count, get_attention_name(layer_index)))
        if used_count < self.heads:
            attended.append(self._add_fused_attention(projected[1::2], self.heads - used_count))
        weight, bias = self.get_dense_weights(f"{layer}.output.dense")
        return self.add_node("Add", state, self.add_linear(self.concat(attended, axis=2), weight[:, channels], bias))

    def add_feed_forward(self, state: str, layer_index: int) -> str:
        layer = f"esm.encoder.layer.{layer_index}"
        hidden = self.add_linear(
            self.add_layer_norm(state, f"{layer}.LayerNorm"), *self.get_dense_weights(f"{layer}.intermediate.dense")
        )
        activated = self.add_node("Gelu", hidden, domain=_ORT)
        return self.add_node("Add", state, self.add_linear(activated, *self.get_dense_weights(f"{layer}.output.dense")))

    def _add_rotation(self, values: str) -> str:
        return self.add_node("RotaryEmbedding", values, *self.rotation, domain=_ORT)

    def _add_fused_attention(self, projected: Sequence[str], heads: int) -> str:
        queries, keys, values = projected
        inputs = [self._add_rotation(queries), self._add_rotation(keys), values]
        if self.key_mask:
            inputs += ["", self.key_mask]
        return self.add_node("MultiHeadAttention", *inputs, num_heads=heads, scale=1.0, domain=_ORT)

    def _add_explicit_attention(self, projected: Sequence[str], heads: int, name: str) -> str:
        queries, keys, values = (  # each B x heads x S x head width
            self.add_node("Transpose", self.reshape(part, 0, 0, heads, self.head_width), perm=[0, 2, 1, 3])
            for part in projected
        )
        logits = self.add_node(
            "FusedMatMul", self._add_rotation(queries), self._add_rotation(keys), transB=1, domain=_ORT
        )
        if self.padding_bias:
            logits = self.add_node("Add", logits, self.padding_bias)
        attended = self.add_node("MatMul", self.add_node("Softmax", logits, name=name), values)
        return self.reshape(self.add_node("Transpose", attended, perm=[0, 2, 1, 3]), 0, 0, -1)


class _PairMapBuilder:
    """Sums the used heads into K maps layer by layer, so that only a few heads' attention is in memory at once."""

    def __init__(self, graph: GraphBuilder, head_counts: Sequence[int]) -> None:
        self.graph, self.head_counts = graph, head_counts
        self.groups = _group_layers(head_counts)
        self.mixes = graph.split("mixes", [sum(head_counts[layer] for layer in group) for group in self.groups])
        self.as_row = graph.reshape("is_residue", 0, 1, 1, -1)
        self.as_column = graph.reshape("is_residue", 0, 1, -1, 1)
        self.summed = ""
        self.margins: list[str] = []

    def add_layer(self, layer: int) -> None:
        graph, attention, heads = self.graph, get_attention_name(layer), self.head_counts[layer]
        row_sums = graph.reshape(graph.add_node("MatMul", attention, self.as_column), 0, 1, heads, -1)
        column_sums = graph.reshape(graph.add_node("MatMul", self.as_row, attention), 0, 1, heads, -1)
        self.margins.append(graph.add_node("Add", row_sums, column_sums))
        for group, mixes in zip(self.groups, self.mixes, strict=True):
            if layer == group[-1]:
                maps = graph.concat([get_attention_name(index) for index in group], axis=1)
                term = graph.add_node("MatMul", mixes, graph.reshape(maps, 0, 0, -1))  # B x K x S*S
                self.summed = graph.add_node("Add", self.summed, term) if self.summed else term

    def finish(self) -> None:
        """Symmetrize the sum, and apply the average product correction of all heads as one matrix product."""
        graph = self.graph
        margins = graph.add_node("Mul", graph.concat(self.margins, axis=2), self.as_row)  # B x 1 x heads x S
        totals = graph.add_node(
            "Add", graph.add_node("ReduceSum", margins, graph.add_constant([3])), graph.add_constant(1e-12)
        )
        weighted = graph.add_node("Mul", margins, graph.add_node("Div", graph.reshape("mixes", 0, -1, 1), totals))
        correction = graph.add_node("FusedMatMul", weighted, margins, transA=1, domain=_ORT)  # B x K x S x S
        summed = graph.add_node("Reshape", self.summed, graph.add_node("Shape", correction))
        symmetric = graph.add_node("Add", summed, graph.add_node("Transpose", summed, perm=[0, 1, 3, 2]))
        graph.add_node("Sub", symmetric, correction, name="pairs")


def _group_layers(head_counts: Sequence[int]) -> list[list[int]]:
    """Return the layers that have used heads, in groups that are each added to the maps at once."""
    groups: list[list[int]] = [[]]
    for layer in np.flatnonzero(head_counts).tolist():
        if sum(head_counts[index] for index in groups[-1]) >= _MIN_HEADS_PER_SUM:
            groups.append([])
        groups[-1].append(layer)
    return groups


def build_graph(weights: Weights, head_mask: Bools, *, int8: bool) -> onnx.ModelProto:
    """Return ESM-2's graph with `weights`, quantized if `int8`. `head_mask` (layers x heads) marks the used heads."""
    esm = _TransformerBuilder(weights, head_mask.shape[1], int8)
    pairs = _PairMapBuilder(esm, head_mask.sum(1).tolist())
    state = esm.add_node("Gather", esm.add_constant(esm.token_table * TOKEN_DROPOUT_SCALE), "tokens")
    for layer, heads in enumerate(head_mask):
        state = esm.add_attention(state, layer, heads)
        if heads.any():
            pairs.add_layer(layer)
        state = esm.add_feed_forward(state, layer)
    esm.add_layer_norm(state, "esm.encoder.emb_layer_norm_after", name="embedding")
    pairs.finish()

    graph = helper.make_graph(
        esm.nodes,
        "esm2",
        [
            helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "tokens"]),
            helper.make_tensor_value_info("is_residue", TensorProto.FLOAT, ["batch", "tokens"]),
            helper.make_tensor_value_info("mixes", TensorProto.FLOAT, ["mixes", int(head_mask.sum())]),
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("embedding", "pairs")],
        esm.constants,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_ORT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)

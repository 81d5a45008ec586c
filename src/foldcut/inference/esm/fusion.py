"""Composes ESM-2, its readout and a pair network into one graph, which keeps a batch on the GPU from tokens to logits.

Inputs: `tokens` and `is_residue` (B x S), and `token_counts` (B). Outputs, whose index 0 is a chain's first residue:
`same` (B x S x S/4) and `residues` (B x 2 x S), the pair network's logits, and `states` (B x S x width), the
standardised last layer of ESM-2.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from .encoder import Readout
from .float16 import convert_to_float16
from .graph import GraphBuilder

_KEY_MASK_INDEX = 4  # among MultiHeadAttention's inputs


def build_fused_graph(esm_path: Path, readout: Readout, pair_network: bytes, *, float16: bool) -> onnx.ModelProto:
    """Return the fused graph. Its ESM-2 weights stay in the external data file beside `esm_path`.

    Args:
        esm_path: ESM-2's float graph, from `convert_checkpoint`.
        readout: The projection of ESM-2's outputs that the pair network was trained on.
        pair_network: The serialized pair network that masks padding.
        float16: Whether ESM-2 runs in mixed precision.
    """
    model = onnx.load(esm_path, load_external_data=False)
    graph = model.graph
    # CUDA's fused attention kernels accept each chain's length, but not a mask for each token.
    graph.input.append(helper.make_tensor_value_info("token_counts", TensorProto.INT32, ["batch"]))
    for node in graph.node:
        if node.op_type == "MultiHeadAttention":
            node.input[_KEY_MASK_INDEX] = "token_counts"
    if float16:
        convert_to_float16(graph)
    # Every remaining input has the batch as its first axis, so that batches can be merged.
    graph.input.remove(next(value for value in graph.input if value.name == "mixes"))
    graph.initializer.append(numpy_helper.from_array(readout.selected_mixes, "mixes"))

    head = compose.add_prefix(onnx.load_from_string(pair_network), "head/").graph
    adapter = _build_adapter(readout)
    graph.node.extend([*adapter.nodes, *head.node])
    graph.initializer.extend([*adapter.constants, *head.initializer])
    outputs = {"same": head.output[0].name, "residues": head.output[1].name, "states": "head/embedding"}
    del graph.output[:]
    for name, source in outputs.items():
        graph.node.append(helper.make_node("Identity", [source], [name]))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model


def _build_adapter(readout: Readout) -> GraphBuilder:
    """Return the nodes that do what `Encoder.encode` and `pad_and_stack` do on a CPU."""
    builder = GraphBuilder("adapter/")
    add_node, add_constant = builder.add_node, builder.add_constant

    def drop_start_token(values: str, rank: int, axes: list[int], name: str = "") -> str:
        """Shift `values` by one along `axes`, keeping their length, which must be a multiple of 8."""
        starts, ends = add_constant([1] * len(axes)), add_constant([np.iinfo(np.int32).max] * len(axes))
        pads = add_constant([0] * rank + [int(axis in axes) for axis in range(rank)])
        return add_node("Pad", add_node("Slice", values, starts, ends, add_constant(axes)), pads, name=name)

    present = drop_start_token("is_residue", 2, [1], "head/present")
    centred = add_node("Sub", drop_start_token("embedding", 3, [1]), add_constant(readout.mean))
    standardised = add_node("Div", centred, add_constant(readout.scale))
    add_node("Mul", standardised, builder.reshape(present, 0, -1, 1), name="head/embedding")

    # Asinh has no CUDA kernel: asinh(x) = sign(x) log(|x| + sqrt(x^2 + 1)).
    pairs = drop_start_token("pairs", 4, [2, 3])
    root = add_node("Sqrt", add_node("Add", add_node("Mul", pairs, pairs), add_constant(1.0)))
    compressed = add_node(
        "Mul", add_node("Sign", pairs), add_node("Log", add_node("Add", add_node("Abs", pairs), root))
    )
    pair_mask = add_node("Mul", builder.reshape(present, 0, 1, -1, 1), builder.reshape(present, 0, 1, 1, -1))
    add_node("Mul", compressed, pair_mask, name="head/pairs")
    return builder

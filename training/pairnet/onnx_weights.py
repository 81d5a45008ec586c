"""Reads a pair network's weights back out of its exported graph, so that a shipped model can be trained further."""

import onnx
from torch import Tensor

from foldcut.inference.cards import ModelCard

from ..export import read_initialisers
from .network import build_attention_scales

_PARAMETER_PREFIXES = ("network.", "members.0.")


def read_onnx_weights(card: ModelCard) -> dict[str, Tensor]:
    """Return the weights of the model in `card` (of an ensemble, its first member) by their names in torch.

    The export renames the matrices that it transposes or scales. Those are found through their biases.
    """
    graph = onnx.load_from_string(card.read(".padded.onnx")).graph  # the unpadded graph has fused layers
    stored = read_initialisers(graph)
    producers = {output: node for node in graph.node for output in node.output}
    weights = {name: values for name, values in stored.items() if name.startswith(_PARAMETER_PREFIXES)}
    for node in graph.node:
        bias = next((name for name in node.input if name in weights and name.endswith(".bias")), None)
        if bias is None or (matrix := bias.removesuffix("bias") + "weight") in weights:
            continue
        if node.op_type == "Conv":
            weights[matrix] = stored[node.input[1]] / build_attention_scales(len(weights[bias]))
        else:
            product = next(producers[name] for name in node.input if name != bias)
            weights[matrix] = stored[product.input[1]].T
    return {name.replace("members.0.", ""): values for name, values in weights.items()}

"""Rewrites the exported structure network as an equivalent ONNX graph that makes fewer passes over its edge arrays.

The traced graph spends half of its time on element-wise operators over L x 16 x 64 arrays. The rewritten graph has the
same weights, and its outputs differ only by rounding, so reference libraries stay valid.
"""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from foldcut.annotate.superfamily.geometry import NEIGHBOUR_COUNT, build_domain_graph
from foldcut.core.arrays import Floats
from foldcut.errors import SetupError
from foldcut.inference.sessions import open_session

_TOLERANCE = 1e-3
_CLIP = 1.5

# Edge arrays are neighbour-major (16 x L x width), so that broadcasts and sums run over long contiguous rows.
_EDGE_NODES = """
    transposed_neighbours = Transpose(neighbours)
    flat_neighbours = Reshape(transposed_neighbours, flat_shape)
    transposed_edges = Transpose<perm=[1, 0, 2]>(edges)
    flat_edges = Flatten<axis=2>(transposed_edges)
    ramps = Gemm(flat_edges, ramp_weight, ramp_bias)
    clipped = Clip(ramps, clip_min, clip_max)
    edge_logits = Gemm(clipped, edge_weight, edge_bias)
    edge_features = Relu(edge_logits)
"""
# The sum over neighbours of relu(x + listener) equals that of max(x, -listener), plus 16 times the listener.
_MESSAGE_NODES = """
    sent_# = MatMul({normed}, {speaker})
    gathered_# = Gather(sent_#, flat_neighbours)
    flat_messages_# = Gemm(edge_features, {edge}, gathered_#)
    messages_# = Reshape(flat_messages_#, neighbour_major_shape)
    negated_# = Neg({listener})
    flat_negated_# = Reshape(negated_#, flat_shape)
    floored_# = Max(messages_#, flat_negated_#)
    flat_mean_# = MatMul(mean_weight, floored_#)
    listener_shape_# = Shape({listener})
    mean_# = Reshape(flat_mean_#, listener_shape_#)
    shifted_# = Add(mean_#, {listener})
    {output} = Mul(shifted_#, neighbour_count)
"""


def build_fast_graph(exported: bytes) -> bytes:
    """Return the rewritten form of the `exported` structure network, or raise SetupError if its outputs differ."""
    model = onnx.load_from_string(exported)
    graph = model.graph
    nodes = {node.name: node for node in graph.node}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    text = _EDGE_NODES
    for index in range(sum(name.endswith("/speaker/MatMul") for name in nodes)):
        prefix = f"/layers.{index}/"
        reduction = nodes[prefix + "ReduceSum"]
        tensors = {
            "normed": nodes[prefix + "speaker/MatMul"].input[0],
            "speaker": nodes[prefix + "speaker/MatMul"].input[1],
            "edge": nodes[prefix + "edge/MatMul"].input[1],
            "listener": nodes[prefix + "listener/Gemm"].output[0],
            "output": reduction.output[0],
        }
        text += _MESSAGE_NODES.replace("#", str(index)).format(**{key: f'"{name}"' for key, name in tensors.items()})
        graph.node.remove(reduction)
    graph.node.extend(parser.parse_graph(f"added () => () {{{text}}}").node)
    constants = _build_edge_weights(
        weights[nodes["/Sub"].input[0]],
        weights[nodes["/Div"].input[1]],
        weights[nodes["/edge/MatMul"].input[1]],
        weights["edge.bias"],
    ) | {
        "clip_min": np.float32(-_CLIP),
        "clip_max": np.float32(_CLIP),
        "neighbour_count": np.float32(NEIGHBOUR_COUNT),
        "mean_weight": np.full((1, NEIGHBOUR_COUNT), 1 / NEIGHBOUR_COUNT, np.float32),
        "flat_shape": np.array([-1]),
        "neighbour_major_shape": np.array([NEIGHBOUR_COUNT, -1]),
    }
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    _prune_and_sort(graph)
    rewritten = model.SerializeToString()
    _check_outputs(exported, rewritten)
    return bytes(rewritten)


def _build_edge_weights(centres: Floats, scales: Floats, weight: Floats, bias: Floats) -> dict[str, Floats]:
    """Express StructureEmbedder's edge features as one affine map, one clip to +-1.5, and a second affine map."""
    distance_weight, offset_weight, (magnitude_weight,), direction_weight = np.split(
        weight, np.cumsum([len(centres), len(scales), 1])
    )
    # Each ramp is (input column, slope, intercept, its row of the second map).
    ramps = [(0, -1.0, centre, row) for centre, row in zip(centres, distance_weight, strict=True)]
    ramps += [(1, _CLIP / 2 / scale, 0.0, row * 2 / _CLIP) for scale, row in zip(scales, offset_weight, strict=True)]
    ramps += [(1, sign / 4, -_CLIP, magnitude_weight) for sign in (1, -1)]  # their sum is min(|offset| / 4, 3) - 3
    ramps += [(column, 1.0, 0.0, 2 * row) for column, row in enumerate(direction_weight, 2)]  # never clipped
    columns, slopes, intercepts, rows = zip(*ramps, strict=True)
    arrays = {
        "ramp_weight": np.eye(max(columns) + 1)[:, columns] * slopes,
        "ramp_bias": np.array(intercepts),
        "edge_weight": 2 * np.stack(rows),
        "edge_bias": 2 * (bias + magnitude_weight),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _prune_and_sort(graph: onnx.GraphProto) -> None:
    """Keep only the nodes and initializers that the outputs need, in topological order."""
    producers = {output: node for node in graph.node for output in node.output}
    ordered, visited = [], set()

    def visit_tensor(name: str) -> None:
        if name not in visited:
            visited.add(name)
            if node := producers.get(name):
                visited.update(node.output)
                for input_name in node.input:
                    visit_tensor(input_name)
                ordered.append(node)

    for output in graph.output:
        visit_tensor(output.name)
    initializers = [tensor for tensor in graph.initializer if tensor.name in visited]
    graph.CopyFrom(onnx.helper.make_graph(ordered, graph.name, graph.input, graph.output, initializers))


def _check_outputs(exported: bytes, rewritten: bytes) -> None:
    rng = np.random.default_rng(0)
    inputs = build_domain_graph(rng.integers(20, size=150), rng.normal(0, 2.2, (150, 3)).cumsum(0))._asdict()
    expected, actual = (open_session(graph, "cpu").run(None, inputs) for graph in (exported, rewritten))
    difference = max(np.abs(first - second).max() for first, second in zip(expected, actual, strict=True))
    if not difference <= _TOLERANCE:
        raise SetupError(f"the rewritten structure network differs by {difference:.2g}; the limit is {_TOLERANCE}")

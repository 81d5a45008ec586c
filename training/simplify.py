"""Removes the shape arithmetic from a traced graph. It is a third of the nodes, and slows loading and each run."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from foldcut.core.arrays import Floats, Ints
from foldcut.inference.sessions import open_session

_COPIED, _INFERRED = 0, -1  # Reshape's codes for a size that it copies from its input, or infers


def make_reshapes_constant(content: bytes, batches: Sequence[Mapping[str, Floats | Ints]]) -> bytes:
    """Return the graph `content` with a constant shape for each Reshape where one fits all of `batches`.

    The batches must differ in each dynamic size.
    """
    model, probe = onnx.load_from_string(content), onnx.load_from_string(content)
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape"]
    names = list(dict.fromkeys(name for node in reshapes for name in (node.input[0], node.output[0])))
    if not names:
        return content
    declared = {output.name for output in probe.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    session = open_session(probe.SerializeToString(), "cpu")
    runs = [[values.shape for values in session.run(names, batch)] for batch in batches]
    sizes = {name: list(zip(*shapes, strict=True)) for name, *shapes in zip(names, *runs, strict=True)}

    for node in reshapes:
        input_sizes, output_sizes = sizes[node.input[0]], sizes[node.output[0]]
        shape = [
            _COPIED
            if input_sizes[axis : axis + 1] == [axis_sizes]
            else axis_sizes[0]
            if len(set(axis_sizes)) == 1
            else _INFERRED
            for axis, axis_sizes in enumerate(output_sizes)
        ]
        if shape.count(_INFERRED) <= 1:
            node.input[1] = f"{node.output[0]}_shape"
            del node.attribute[:]
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(shape), node.input[1]))

    needed = {output.name for output in model.graph.output}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            del model.graph.node[index]
    return bytes(model.SerializeToString())

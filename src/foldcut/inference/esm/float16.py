"""Converts ESM-2's float32 graph to mixed precision, for a GPU with tensor cores."""

import onnx
from onnx import TensorProto, helper


def convert_to_float16(graph: onnx.GraphProto) -> None:
    """Insert casts into `graph`, in place, so that its linear layers and its fused attention run in float16.

    A product with a weight matrix always runs in float16, and any other node only if all of its computed float inputs
    are float16. So the residual stream, the layer norms, the materialized softmax and the sums over the attention maps
    stay in float32. ONNX Runtime folds the casts of the weights when it opens the graph.
    """
    constants = {tensor.name for tensor in graph.initializer}
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {value.name: value.type.tensor_type.elem_type for value in graph.input}
    nodes: list[onnx.NodeProto] = []

    def cast_value(name: str, data_type: int) -> str:
        if types[name] == data_type:
            return name
        if (output := f"{name}/cast") not in types:
            nodes.append(helper.make_node("Cast", [name], [output], to=data_type))
            types[output] = data_type
        return output

    for node in graph.node:
        floats = [name for name in node.input if types.get(name) in (TensorProto.FLOAT, TensorProto.FLOAT16)]
        computed_types = {types[name] for name in floats if name not in constants}
        is_linear = node.op_type == "MatMul" and node.input[1] in constants
        data_type: int = (
            TensorProto.FLOAT16 if is_linear or computed_types == {TensorProto.FLOAT16} else TensorProto.FLOAT
        )
        node.input[:] = [cast_value(name, data_type) if name in floats else name for name in node.input]
        if node.op_type == "Cast":
            data_type = helper.get_node_attr_value(node, "to")
        elif node.op_type == "Shape" or not floats:
            data_type = TensorProto.UNDEFINED
        types |= dict.fromkeys(node.output, data_type)
        nodes.append(node)
    converted = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(converted.node)

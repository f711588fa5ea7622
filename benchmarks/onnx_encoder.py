"""The `paper` encoder in ONNX Runtime: what a user would deploy without this package."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from tnad_coffea.models.conv_encoder import ROWS, ConvEncoder

BATCH = 256  # jets a call; the fastest of 2, 16, 32, 64, 256 and 4096


def export_encoder(encoder: ConvEncoder) -> onnx.ModelProto:
    """Return the network with its convolutions as 1 × 3 in two dimensions: 12% faster than in one."""
    nodes: list[onnx.NodeProto] = []
    constants: list[TensorProto] = []

    def add_node(kind: str, x: str, *arrays: Any, **attributes: Any) -> str:
        name = f"{kind}{len(nodes)}"
        tensors = [numpy_helper.from_array(np.ascontiguousarray(a), f"{name}.{i}") for i, a in enumerate(arrays)]
        constants.extend(tensors)
        nodes.append(helper.make_node(kind, [x, *(tensor.name for tensor in tensors)], [name], **attributes))
        return name

    x = add_node("Transpose", "jets", perm=[0, 2, 1])
    x = add_node("Div", add_node("Sub", x, encoder.mean[:, None]), encoder.std[:, None])
    x = add_node("Unsqueeze", x, [2])
    for convolution in encoder.convolutions:
        x = add_node("Elu", add_node("Conv", x, convolution.weight.transpose(1, 2, 0)[:, :, None], convolution.bias))
    x = add_node("Flatten", add_node("AveragePool", x, kernel_shape=[1, 2], strides=[1, 2]))
    for dense, activation in zip(encoder.dense, ("Elu", "Elu", "Tanh"), strict=True):
        x = add_node(activation, add_node("Gemm", x, dense.weight, dense.bias, transB=1))
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("jets", TensorProto.FLOAT, ["n", ROWS, 3])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["n", len(encoder.names)])],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def create_session(encoder: ConvEncoder) -> Callable[[NDArray[np.float32]], NDArray[np.float32]]:
    """Return a function from constituents (jets, 100, 3) to latents (jets, l), on one thread and fully optimised."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    runtime = onnxruntime.InferenceSession(
        export_encoder(encoder).SerializeToString(), options, ["CPUExecutionProvider"]
    )

    def encode(jets: NDArray[np.float32]) -> NDArray[np.float32]:
        if len(jets) <= BATCH:
            return runtime.run(None, {"jets": jets})[0]
        return np.concatenate([encode(jets[start : start + BATCH]) for start in range(0, len(jets), BATCH)])

    return encode

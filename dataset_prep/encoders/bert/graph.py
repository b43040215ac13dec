"""Building an ONNX graph node by node, and running it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

INPUT = "input"
_OPSETS = {"": 17, "com.microsoft": 1}

# From the input to the outputs. It runs in its caller's thread, and threads can share it.
Session = Callable[[np.ndarray], list[np.ndarray]]


class Graph:
    """Its one input is named `INPUT`. That and its outputs are float32."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is such a name, or a constant."""
        domain, _, kind = operator.rpartition(".")
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def session(self, outputs: Sequence[str]) -> Session:
        """Compile the graph."""
        # Unless this is set before its import, ONNX Runtime reports its use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, None)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Its fused attention and normalisation are slower on CPUs than their parts.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # A memory plan is kept for each shape, and nearly every batch has its own.
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return lambda values: session.run(None, {INPUT: values})

    def _constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values, name))
        return name

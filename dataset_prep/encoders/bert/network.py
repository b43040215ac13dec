"""BERT's layers as an ONNX graph, in float32."""

import numpy as np

from dataset_prep.encoders.bert.folder import BertFolder
from dataset_prep.encoders.bert.graph import INPUT, Graph


class Network:
    """From embeddings [texts, length, width] to the last hidden states. No text is padded.

    Attributes:
        output: The name of those states in `graph`.
        dense_inputs: By a dense layer's name, that of its input [tokens, channels] in `graph`.
    """

    def __init__(self, model: BertFolder) -> None:
        self.graph = Graph()
        self.dense_inputs: dict[str, str] = {}
        self._config, self._weights = model.config, model.weights
        add, heads = self.graph.add, model.config["num_attention_heads"]
        self._head_width = model.config["hidden_size"] // heads
        self._as_rows = np.array([-1, model.config["hidden_size"]], "i8")
        self._as_heads = add("Shape", add("Reshape", INPUT, np.array([0, 0, heads, -1], "i8")))
        states = self._normalised(add("Reshape", INPUT, self._as_rows), "embeddings")
        for number in range(model.config["num_hidden_layers"]):
            states = self._attention(states, f"encoder.layer.{number}.attention")
            states = self._feed_forward(states, f"encoder.layer.{number}")
        self.output = add("Reshape", states, add("Shape", INPUT))

    def _attention(self, states: str, name: str) -> str:
        add, swap = self.graph.add, [0, 2, 1, 3]
        layers = [f"{name}.self.{part}" for part in ("query", "key", "value")]
        query, key, value = self._products(states, layers)
        query = add("Add", query, self._weights[f"{name}.self.query.bias"])
        query, key, value = (
            add("Transpose", add("Reshape", rows, self._as_heads), perm=swap)
            for rows in (query, key, value)
        )
        scale = self._head_width**-0.5
        scores = add("com.microsoft.FusedMatMul", query, key, transB=1, alpha=scale)
        mixed = add("Transpose", add("MatMul", add("Softmax", scores), value), perm=swap)
        (change,) = self._products(add("Reshape", mixed, self._as_rows), [f"{name}.output.dense"])
        # The softmax cancels the keys' bias, and passes the values' on unchanged.
        bias = self._weights[f"{name}.output.dense.weight"] @ self._weights[f"{layers[2]}.bias"]
        return self._residual(states, change, f"{name}.output", bias)

    def _feed_forward(self, states: str, name: str) -> str:
        (inner,) = self._products(states, [f"{name}.intermediate.dense"])
        inner = self._gelu(inner, self._weights[f"{name}.intermediate.dense.bias"])
        (change,) = self._products(inner, [f"{name}.output.dense"], after_gelu=True)
        return self._residual(states, change, f"{name}.output")

    def _residual(self, states: str, change: str, name: str, bias: np.ndarray | int = 0) -> str:
        change = self.graph.add("Add", change, self._weights[f"{name}.dense.bias"] + bias)
        return self._normalised(self.graph.add("Add", change, states), name)

    def _normalised(self, rows: str, name: str) -> str:
        affine = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        epsilon = self._config["layer_norm_eps"]
        return self.graph.add("LayerNormalization", rows, *affine, epsilon=epsilon)

    def _gelu(self, rows: str, bias: np.ndarray) -> str:
        return self.graph.add("com.microsoft.BiasGelu", rows, bias)

    def _products(self, rows: str, layers: list[str], *, after_gelu: bool = False) -> list[str]:
        """`rows` through each of these dense layers, without its bias."""
        self.dense_inputs |= dict.fromkeys(layers, rows)
        return [self.graph.add("MatMul", rows, self._matrix(layer)) for layer in layers]

    def _matrix(self, layer: str) -> np.ndarray:
        return self._weights[f"{layer}.weight"].T

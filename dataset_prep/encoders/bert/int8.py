"""BERT's layers with their dense products in int8.

Each token has a scale of its own, so that no text's vector depends on the rest of its batch.
"""

from collections.abc import Mapping

import numpy as np

from dataset_prep.encoders.bert.folder import BertFolder
from dataset_prep.encoders.bert.network import Network

# GELU is never below this, so its outputs need few of the 256 levels under zero.
_LEAST_GELU = -0.171
_GELU_ZERO, _CENTRED_ZERO = 32, 128
_TINY = 1e-12


class Int8Network(Network):
    """`samples` has, by a dense layer's name, some of its inputs [tokens, channels] in float32."""

    def __init__(self, model: BertFolder, samples: Mapping[str, np.ndarray]) -> None:
        self._samples = samples
        super().__init__(model)

    def _gelu(self, rows: str, bias: np.ndarray) -> str:
        return self.graph.add("com.microsoft.FastGelu", rows, bias)

    def _products(self, rows: str, layers: list[str], *, after_gelu: bool = False) -> list[str]:
        add, matrices = self.graph.add, [self._matrix(layer) for layer in layers]
        if after_gelu:
            zero, sizes, least_step = _GELU_ZERO, rows, -_LEAST_GELU / _GELU_ZERO
        else:
            # The last of attention's three is the values', whose errors matter most.
            factors = _smoothing(self._samples[layers[-1]], matrices[-1])
            matrices = [matrix * factors[:, None] for matrix in matrices]
            rows = add("Mul", rows, 1 / factors)
            zero, sizes, least_step = _CENTRED_ZERO, add("Abs", rows), _TINY
        steps = add("Mul", add("ReduceMax", sizes, axes=[1]), np.array(1 / (255 - zero), "f4"))
        steps = add("Max", steps, np.array(least_step, "f4"))
        flat, zero_point = add("Reshape", steps, np.array([-1], "i8")), np.array(zero, "u1")
        zero_points = add("Expand", zero_point, add("Shape", flat))
        levels = add("QuantizeLinear", rows, flat, zero_points, axis=0)
        product, one = "com.microsoft.MatMulIntegerToFloat", np.array(1, "f4")
        return [
            add("Mul", add(product, levels, weights, one, scales, zero_point), steps)
            for weights, scales in map(quantise_weights, matrices)
        ]


def quantise_weights(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`matrix` [inputs, outputs] as int8, and a scale for each output."""
    # AVX2 adds the products of two neighbouring inputs in 16 bits, which saturate unless the two
    # weights' sum fits in 8. Rounding adds at most 1 to that sum.
    largest = np.maximum(abs(matrix).max(0), abs(matrix[:-1:2] + matrix[1::2]).max(0))
    scales = np.maximum(largest / 127, _TINY)
    return np.rint(matrix / scales).astype("i1"), scales


def _smoothing(inputs: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A factor for each channel, to move from the inputs to the weights, as in SmoothQuant.

    A few of BERT's channels are far larger than the rest, and would use up a token's range.
    """
    inputs = inputs / (abs(inputs).max(1, keepdims=True) + _TINY)
    return ((np.square(inputs).mean(0) + _TINY) / (np.square(matrix).mean(1) + _TINY)) ** 0.25

"""A dense network for one observation at a time, where each NumPy call costs more than its arithmetic."""

from collections.abc import Callable

import numpy as np

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.dense import Activation, Layer
from sb3_pg_extras.policies.normalizer import InputMap


def one_row_network(layers: list[Layer], activation: Activation, inputs: InputMap | None) -> Callable[[Array], Array]:
    """The function from one flat observation to the outputs, in float64 and in half the calls of a general pass.

    Each layer's input has a 1 appended, so that its bias is part of its product. The normaliser's shift and scale are
    part of the first product too.
    """
    matrices = [
        np.column_stack([weights, np.zeros(len(weights)) if bias is None else bias]).astype(float)
        for weights, bias in layers
    ]
    if inputs is not None:
        matrices[0][:, :-1] /= inputs.scale
        matrices[0][:, -1] -= matrices[0][:, :-1] @ inputs.shift
    padded = [np.ones(matrix.shape[1]) for matrix in matrices]
    hidden = [(matrix.dot, given, made[:-1]) for matrix, given, made in zip(matrices, padded, padded[1:], strict=False)]
    first, activate, last, last_input = padded[0][:-1], activation.apply, matrices[-1].dot, padded[-1]
    limits = None if inputs is None or np.isinf(inputs.low).all() else (inputs.low, inputs.high)

    def outputs(observation: Array) -> Array:
        first[...] = observation
        if limits is not None:
            np.minimum(np.maximum(first, limits[0], out=first), limits[1], out=first)
        for product, given, made in hidden:
            activate(product(given, made))
        return last(last_input)

    return outputs

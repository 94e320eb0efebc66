"""A dense network whose weights are one flat vector, with its forward-mode and backward passes written out."""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array


class Activation(NamedTuple):
    """``apply`` overwrites its argument; ``slope`` gives the derivative from the output."""

    apply: Callable[[Array], Array]
    slope: Callable[[Array], Array]


def _tanh_slope(output: Array) -> Array:
    squares = np.square(output)
    return np.subtract(1, squares, out=squares)


TANH = Activation(lambda x: np.tanh(x, x), _tanh_slope)
RELU = Activation(lambda x: np.maximum(x, 0, out=x), lambda output: (output > 0).astype(output.dtype))

# A product with ones sums columns several times faster than ``sum`` does.
_ones = functools.lru_cache(maxsize=4)(np.ones)
# The maximum with an array of zeros is four times as fast as that with the number 0.
_zeros = functools.lru_cache(maxsize=4)(np.zeros)

Layer = tuple[Array, Array | None]
#: From the gradient at a network's output to that at each layer's.
Backward = Callable[[Array], list[Array]]

# A block's hidden values stay in the processor's cache up to this many numbers a layer, which is over twice as fast.
_BLOCK_NUMBERS = 2**15
# Fewer rows than this make poor use of a large matrix.
_FEWEST_ROWS = 256


class DenseNet:
    """The shape of a network. Its vector holds each layer's weights (outputs by inputs), then its bias, as in torch.

    :param sizes: the widths, from the input to the output
    :param biases: whether each layer has one
    """

    def __init__(self, sizes: Sequence[int], biases: Sequence[bool], activation: Activation) -> None:
        self.activation, self.n_outputs = activation, sizes[-1]
        self.block_rows = max(_BLOCK_NUMBERS // max(sizes[1:]), _FEWEST_ROWS)
        self._spans = []
        self.size = 0
        for (n_in, n_out), has_bias in zip(pairwise(sizes), biases, strict=True):
            middle = self.size + n_in * n_out
            self._spans.append((slice(self.size, middle), (n_out, n_in), has_bias and slice(middle, middle + n_out)))
            self.size = middle + has_bias * n_out

    def layers(self, vector: Array) -> list[Layer]:
        """Views of a vector, or of each row of a matrix, as (weights, bias or None)."""
        return [
            (vector[..., weights].reshape(vector.shape[:-1] + shape), vector[..., bias] if bias else None)
            for weights, shape, bias in self._spans
        ]

    def forward(self, layers: list[Layer], inputs: Array) -> list[Array]:
        """Each layer's input, then the network's output."""
        activations = [inputs]
        for weights, bias in layers:
            if len(activations) > 1:
                self.activation.apply(activations[-1])
            activations.append(activations[-1].dot(weights.T))
            if bias is not None:
                activations[-1] += bias
        return activations

    def blocks(self, n_rows: int) -> list[slice]:
        """The rows in the blocks that they should be worked on in."""
        return [slice(first, first + self.block_rows) for first in range(0, n_rows, self.block_rows)]

    def outputs(self, layers: list[Layer], inputs: Array) -> Array:
        """The network's output for any number of rows."""
        if len(inputs) <= self.block_rows:
            return self.forward(layers, inputs)[-1]
        return np.concatenate([self.forward(layers, inputs[rows])[-1] for rows in self.blocks(len(inputs))])

    def forward_each(self, layers: list[Layer], inputs: Array) -> Array:
        """The outputs of a population: row i of the inputs goes through the network with the i-th weights."""
        for index, (weights, bias) in enumerate(layers):
            inputs = np.matmul(weights, (self.activation.apply(inputs) if index else inputs)[:, :, None])[:, :, 0]
            if bias is not None:
                inputs += bias
        return inputs

    def slopes(self, activations: list[Array]) -> list[Array]:
        """The activation's derivative at each hidden layer."""
        return [self.activation.slope(hidden) for hidden in activations[1:-1]]

    def tangent(
        self, layers: list[Layer], activations: list[Array], slopes: list[Array], direction: list[Layer]
    ) -> Array:
        """The outputs' derivative along a direction in weight space: ``t_l = H V' + v + (f' ∘ t_(l−1)) W'``."""
        tangent = activations[0]
        for index, (weights, bias) in enumerate(direction):
            previous, tangent = tangent, np.dot(activations[index], weights.T)
            if bias is not None:
                tangent += bias
            if index:
                previous *= slopes[index - 1]
                tangent += np.dot(previous, layers[index][0].T)
        return tangent

    def backward(self, layers: list[Layer], slopes: list[Array], at_output: Array) -> list[Array]:
        """Each row's gradient at each layer's output, first layer first: ``D_(l−1) = (D_l W_l) ∘ f'``."""
        deltas = [at_output]
        for (weights, _), slope in zip(layers[:0:-1], slopes[::-1], strict=True):
            deltas.append(deltas[-1].dot(weights))
            deltas[-1] *= slope
        return deltas[::-1]

    def gradient(self, activations: list[Array], deltas: list[Array], out: list[Layer]) -> None:
        """Write the gradient in the weights, summed over the rows, to ``out``."""
        ones = _ones(len(deltas[0]), deltas[0].dtype)
        for inputs, delta, (weights, bias) in zip(activations, deltas, out, strict=False):
            delta.T.dot(inputs, out=weights)
            if bias is not None:
                ones.dot(delta, out=bias)

    def squared_error(self, layers: list[Layer], inputs: Array, targets: Array, out: list[Layer]) -> float:
        """The outputs' mean squared error. Its gradient in the weights is written to ``out``."""
        activations, backward = self._forward_for_fit(layers, inputs)
        errors = activations[-1] - targets
        loss = float(np.vdot(errors, errors)) / len(inputs)
        errors *= 2 / len(inputs)
        self.gradient(activations, backward(errors), out)
        return loss

    def _forward_for_fit(self, layers: list[Layer], inputs: Array) -> tuple[list[Array], Backward]:
        activations = self.forward(layers, inputs)
        return activations, functools.partial(self.backward, layers, self.slopes(activations))

    def row_gradients(self, activations: list[Array], deltas: list[Array], rows: Array, out: Array) -> None:
        """Write the gradient in the weights of each of ``rows`` to a row of ``out``."""
        for inputs, delta, (weights, bias) in zip(activations, deltas, self.layers(out), strict=False):
            np.einsum("no,ni->noi", delta[rows], inputs[rows], out=weights)
            if bias is not None:
                bias[...] = delta[rows]


class NormedNet(DenseNet):
    """A critic whose hidden layers are ``h = relu(u)``, with ``u = r z`` and ``r = 1 / sqrt(mean(z²) + epsilon)``.

    Each unit depends on all of its layer, so there are no slopes: use only ``outputs`` and ``squared_error``.
    """

    def __init__(self, sizes: Sequence[int], biases: Sequence[bool], epsilon: float) -> None:
        super().__init__(sizes, biases, RELU)
        self.epsilon = epsilon

    def forward(self, layers: list[Layer], inputs: Array) -> list[Array]:
        return self._forward_for_fit(layers, inputs)[0]

    def _forward_for_fit(self, layers: list[Layer], inputs: Array) -> tuple[list[Array], Backward]:
        activations, norms = [inputs], []
        for index, (weights, bias) in enumerate(layers, start=1):
            values = activations[-1].dot(weights.T)
            if bias is not None:
                values += bias
            if index < len(layers):
                factors = ((np.vecdot(values, values) / len(weights) + self.epsilon) ** -0.5)[:, None]
                values *= factors
                norms.append((values, factors))
                values = np.maximum(values, _zeros(values.shape, values.dtype))
            activations.append(values)

        def backward(at_output: Array) -> list[Array]:
            """With e the gradient at u, that at z is ``r (e − u mean(e u))``."""
            deltas = [at_output]
            for (weights, _), (normed, factors) in zip(layers[:0:-1], norms[::-1], strict=True):
                delta = deltas[-1].dot(weights)
                delta *= normed > 0
                delta -= normed * (np.vecdot(delta, normed) / delta.shape[1])[:, None]
                delta *= factors
                deltas.append(delta)
            return deltas[::-1]

        return activations, backward

"""One LSTM layer over sequences, with its derivatives in both directions.

A Fisher product needs a forward-mode pass. Torch's fused LSTM has none, and its cell spends most of a step on
recording a graph. Here a step takes a few array operations in each direction.
"""

import functools
from itertools import accumulate, pairwise

import numpy as np

from sb3_pg_extras.maths import Array


class LstmPass:
    """``z_t = x_t + W h_(t−1)``, ``c_t = σ(z_f) c_(t−1) + σ(z_i) tanh(z_g)`` and ``h_t = σ(z_o) tanh(c_t)``.

    :param inputs: x, of shape (n, 4H), with torch's order of gates (i, f, g, o) and its rows packed by time
    :param weight: W, of shape (4H, H)
    :param hidden: h before the first step, one row a sequence
    :param cell: c before the first step
    :param sizes: for each time, the number of sequences that reach it
    """

    def __init__(self, inputs: Array, weight: Array, hidden: Array, cell: Array, sizes: list[int]) -> None:
        self._weight, self._start, self._sizes, width = weight, (hidden, cell), sizes, weight.shape[1]
        self._spans = [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]
        # σ(z) = 1/2 + tanh(z/2)/2, so one tanh serves all four gates.
        half = np.repeat(np.array([0.5, 0.5, 1, 0.5], inputs.dtype), width)
        gates, halved, offset = inputs * half, np.ascontiguousarray(weight.T * half), 1 - half
        self._gates = i, f, g, o = np.split(gates, 4, axis=1)
        #: h and c after each step.
        self.hidden, self.cell = np.empty((2, len(inputs), width), inputs.dtype)
        for span, size in zip(self._spans, sizes, strict=True):
            now = gates[span]
            now += hidden[:size] @ halved
            np.tanh(now, out=now)
            now *= half
            now += offset
            cell = np.add(f[span] * cell[:size], i[span] * g[span], out=self.cell[span])
            hidden = np.multiply(o[span], np.tanh(cell), out=self.hidden[span])

    @functools.cached_property
    def _slopes(self) -> tuple[Array, Array, Array, Array]:
        """At each step: h before it, ∂c/∂z for three gates and ∂h/∂z for the last, ∂h/∂c, and ∂c/∂c_(t−1)."""
        sizes, (i, f, g, o), squashed = np.array(self._sizes), self._gates, np.tanh(self.cell)
        before = np.arange(sizes[0], len(i)) - np.repeat(sizes[:-1], sizes[1:])
        hidden, cell = (
            np.vstack([start, after[before]])
            for start, after in zip(self._start, (self.hidden, self.cell), strict=True)
        )
        of_gates = np.stack([g * i * (1 - i), cell * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)], axis=1)
        return hidden, of_gates, o * (1 - squashed * squashed), f.copy()

    def pull(self, gradient: Array) -> tuple[Array, Array]:
        """From the gradient in every h to those in x and in W."""
        hidden_before, of_gates, of_cell, forget = self._slopes
        in_gates = np.empty_like(of_gates)
        in_inputs = in_gates.reshape(len(in_gates), -1)
        # Going back in time more sequences join, and their rows here are still 0.
        from_hidden, from_cell = np.zeros((2, *self._start[0].shape), in_gates.dtype)
        for span, size in zip(self._spans[::-1], self._sizes[::-1], strict=True):
            in_hidden, in_cell = gradient[span] + from_hidden[:size], from_cell[:size]
            in_cell += in_hidden * of_cell[span]
            np.multiply(of_gates[span, :3], in_cell[:, None], out=in_gates[span, :3])
            np.multiply(of_gates[span, 3], in_hidden, out=in_gates[span, 3])
            in_cell *= forget[span]
            np.matmul(in_inputs[span], self._weight, out=from_hidden[:size])
        return in_inputs, in_inputs.T @ hidden_before

    def push(self, of_inputs: Array, of_weight: Array) -> Array:
        """From changes of x and of W to the change of every h, to first order."""
        hidden_before, of_gates, of_cell, forget = self._slopes
        changes, transposed = hidden_before @ of_weight.T, np.ascontiguousarray(self._weight.T)
        changes += of_inputs
        i, f, g, o = np.split(changes, 4, axis=1)
        slopes, result = of_gates.reshape(changes.shape), np.empty_like(self.hidden)
        hidden = cell = np.zeros_like(self._start[0])
        for span, size in zip(self._spans, self._sizes, strict=True):
            now = changes[span]
            now += hidden[:size] @ transposed
            now *= slopes[span]
            cell = forget[span] * cell[:size] + i[span] + f[span] + g[span]
            hidden = np.add(of_cell[span] * cell, o[span], out=result[span])
        return result

"""Scores of a dense policy in closed form. Each product is a forward-mode pass, a backward pass, or both."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sb3_pg_extras.actors.base import Scores, Trial
from sb3_pg_extras.maths import Array, heads
from sb3_pg_extras.policies.spaces import Observations, take

# Up to this many steps, the forward pass is kept for the products that follow. A longer one would not stay in the
# cache, and repeating it costs no more than fetching it.
_KEPT_STEPS = 2**14


class ForwardPass(NamedTuple):
    """The network at one block of steps."""

    rows: slice
    activations: list[Array]
    slopes: list[Array]


class DenseScores(Scores):
    """It computes nothing until it is asked.

    :param actor: a ``DenseActor``
    :param actions: in the network's own units
    """

    def __init__(
        self, actor: Any, theta: Array, observations: Observations, actions: Array, mask_logits: Array | None
    ) -> None:
        self.n_weights, self._actor, self._net, self._theta = actor.n_weights, actor, actor.net, theta
        self._observations, self._actions, self._mask_logits = observations, actions, mask_logits
        self._layers = self._net.layers(theta[actor.n_stds :])
        self._kept: list[ForwardPass] | None = None

    def subset(self, steps: slice | Array) -> Scores:
        mask_logits = None if self._mask_logits is None else self._mask_logits[steps]
        return DenseScores(self._actor, self._theta, take(self._observations, steps), self._actions[steps], mask_logits)

    @functools.cached_property
    def _inputs(self) -> Array:
        return self._actor.encode(self._observations)

    @functools.cached_property
    def _outputs(self) -> Array:
        if self._kept is None:
            return self._net.outputs(self._layers, self._inputs)
        return np.concatenate([block.activations[-1] for block in self._kept])

    @functools.cached_property
    def _head(self) -> heads.Head:
        return self._actor.head(self._theta, self._outputs, self._mask_logits)

    @functools.cached_property
    def _precise_head(self) -> heads.Head:
        """A small KL is a difference of nearly equal numbers, so trials are compared in float64."""
        return self._actor.head(self._theta, self._outputs.astype(float), self._mask_logits)

    @functools.cached_property
    def _precise_log_probs(self) -> Array:
        return self._precise_head.log_prob(self._actions)

    @functools.cached_property
    def _score(self) -> Array:
        return self._head.score(self._actions)

    def _forward(self, rows: slice) -> ForwardPass:
        activations = self._net.forward(self._layers, self._inputs[rows])
        return ForwardPass(rows, activations, self._net.slopes(activations))

    def _passes(self, will_repeat: bool = False) -> Iterable[ForwardPass]:
        passes = map(self._forward, self._net.blocks(len(self._actions)))
        if will_repeat and self._kept is None and len(self._actions) <= _KEPT_STEPS:
            self._kept = list(passes)
        return self._kept or passes

    def _split(self, at_head: Array) -> tuple[Array, Array]:
        """A gradient at the head, as that in the log standard deviations and that at the network's outputs."""
        n_outputs = self._outputs.shape[1]
        return at_head[:, n_outputs:], np.ascontiguousarray(at_head[:, :n_outputs])

    def _sums(self, at_head: Array, weights: Array, bounds: Array) -> Array:
        at_stds, at_outputs = self._split(at_head * weights.astype(at_head.dtype)[:, None])
        sums, n_stds = np.zeros((len(bounds) - 1, self.n_weights), dtype=at_head.dtype), self._actor.n_stds
        if n_stds:
            sums[:, :n_stds] = np.add.reduceat(at_stds, bounds[:-1], axis=0)
        term = np.empty(self._net.size, at_head.dtype)
        term_layers, edges, episode = self._net.layers(term), bounds.tolist(), 0
        for rows, activations, slopes in self._passes():
            deltas = self._net.backward(self._layers, slopes, at_outputs[rows])
            # Each episode that has steps in this block gets their part of the sum.
            while episode < len(sums) and edges[episode] < rows.stop:
                part = slice(max(edges[episode] - rows.start, 0), edges[episode + 1] - rows.start)
                self._net.gradient([each[part] for each in activations], [each[part] for each in deltas], term_layers)
                sums[episode, n_stds:] += term
                if edges[episode + 1] > rows.stop:
                    break
                episode += 1
        return sums

    def _total(self, at_head: Array, weights: Array) -> Array:
        return self._sums(at_head, weights, np.array([0, len(weights)]))[0].astype(float)

    def _tangent(self, vector: Array) -> Array:
        vector, n_stds = vector.astype(self._actor.dtype), self._actor.n_stds
        direction = self._net.layers(vector[n_stds:])
        tangent = np.concatenate(
            [self._net.tangent(self._layers, *block[1:], direction) for block in self._passes(will_repeat=True)]
        )
        return np.hstack([tangent, np.broadcast_to(vector[:n_stds], tangent.shape)]) if n_stds else tangent

    @functools.cached_property
    def _step_gradients(self) -> tuple[Array, list[Array], list[Array]]:
        """For the whole batch: the scores in the log standard deviations, and each layer's input and gradient."""
        (at_stds, at_outputs), whole = self._split(self._score), self._forward(slice(None))
        return at_stds, whole.activations, self._net.backward(self._layers, whole.slopes, at_outputs)

    def log_probs(self) -> Array:
        return self._head.log_prob(self._actions) - float(self._actor.log_scale.sum())

    def entropy(self) -> Array:
        return self._precise_head.entropy() + self._actor.log_scale.sum()

    def sum(self, weights: Array) -> Array:
        return self._total(self._score, weights)

    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        return self._sums(self._score, weights, bounds)

    def rows(self, steps: Array) -> Array:
        at_stds, activations, deltas = self._step_gradients
        rows = np.empty((len(steps), self.n_weights), dtype=self._actor.dtype)
        rows[:, : self._actor.n_stds] = at_stds[steps]
        self._net.row_gradients(activations, deltas, steps, rows[:, self._actor.n_stds :])
        return rows

    def dot(self, vector: Array) -> Array:
        return np.einsum("nk,nk->n", self._tangent(vector), self._score).astype(float)

    def entropy_gradient(self, weights: Array) -> Array:
        return self._total(self._head.entropy_slope(), weights)

    def fisher_product(self, vector: Array, weights: Array) -> Array:
        tangent = self._tangent(vector)
        return self._total(self._head.fisher(tangent), weights)

    def trial(self, theta: Array) -> Trial:
        theta = theta.astype(self._actor.dtype)
        outputs = self._net.outputs(self._net.layers(theta[self._actor.n_stds :]), self._inputs)
        new = self._actor.head(theta, outputs.astype(float), self._mask_logits)
        log_ratio = new.log_prob(self._actions) - self._precise_log_probs
        return Trial(log_ratio, self._precise_head.kl(new), new.entropy() + self._actor.log_scale.sum())

    def kl_to(self, other: "DenseScores") -> Array:
        return self._precise_head.kl(other._precise_head)

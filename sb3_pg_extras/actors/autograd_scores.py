"""Scores of any policy, by autograd."""

import copy
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from torch.autograd.graph import saved_tensors_hooks
from torch.distributions import kl_divergence
from torch.nn.attention import SDPBackend, sdpa_kernel

from sb3_pg_extras.actors.base import Scores, Trial
from sb3_pg_extras.actors.chunks import ChunkedScores
from sb3_pg_extras.actors.vectors import join
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.masks import factors, masked_distribution
from sb3_pg_extras.policies.spaces import Observations, chunks, take
from sb3_pg_extras.policies.structure import batch_tensors


def in_chunks(scores: "AutogradScores") -> Scores:
    """The scores as they are, or in chunks if their batch is large."""
    parts = chunks(scores._observations)
    return scores if len(parts) <= 1 else ChunkedScores(scores, parts, in_chunks)


class AutogradScores(Scores):
    """Graphs are built when first needed, and kept for the products that follow.

    :param actor: an ``AutogradActor``
    :param snapshot: copies of its parameters and of the policy's buffers
    """

    def __init__(
        self,
        actor: Any,
        snapshot: list[th.Tensor],
        observations: Observations,
        actions: Array,
        mask_logits: Array | None,
    ) -> None:
        self.n_weights, self._actor, self._snapshot, self._like = actor.n_weights, actor, snapshot, snapshot[0]
        self._observations, self._drawn_actions, self._mask_logits = observations, actions, mask_logits
        scaler = actor.policy.scaler
        self._actions = self._tensor(actions, th.float64 if scaler is not None and scaler.needs_float64 else None)
        if isinstance(actor.policy.action_space, spaces.Discrete):
            self._actions = self._actions.long().flatten()
        self._has_second_derivative = True

    def subset(self, steps: slice | Array) -> Scores:
        mask_logits = None if self._mask_logits is None else self._mask_logits[steps]
        observations, actions = take(self._observations, steps), self._drawn_actions[steps]
        return AutogradScores(self._actor, self._snapshot, observations, actions, mask_logits)

    @functools.cached_property
    def _inputs(self) -> Observations:
        return batch_tensors(self._actor.policy, self._observations)

    def release(self) -> None:
        """Free the graphs and the observations' copy on the device. They are made again if they are needed."""
        for name in ("_inputs", "_graph", "_linearized"):
            vars(self).pop(name, None)

    def for_solver(self, vector: Array) -> th.Tensor:
        return self._tensor(vector)

    def _tensor(self, values: Any, dtype: th.dtype | None = None) -> th.Tensor:
        values = values if isinstance(values, th.Tensor) else th.as_tensor(np.ascontiguousarray(values))
        return values.to(self._like.device, dtype or self._like.dtype)

    def _weighted(self, terms: th.Tensor, weights: Array) -> th.Tensor:
        return terms @ self._tensor(weights, terms.dtype)

    def _distribution(self, rows: slice = slice(None), theta: Any = None) -> Distribution:
        """The distribution at some of the steps, under the snapshot's weights or under ``theta``."""
        policy, weights = self._actor.policy, [] if theta is None else self._actor.tensors(theta)
        policy.set_training_mode(False)
        # Torch's fused attention kernels have no second derivative, which the natural methods need. The hooks make
        # the graph keep the snapshot's values, where it would otherwise refer to the policy's live parameters.
        with sdpa_kernel(SDPBackend.MATH), saved_tensors_hooks(lambda tensor: tensor.data, lambda tensor: tensor):
            # SB3 reuses one distribution object for every call, so this one is copied.
            shared = self._actor.under(weights + self._snapshot[len(weights) :], lambda: self._run_policy(rows))
        own = copy.copy(shared)
        shared.distribution = None  # It would keep this graph in memory.
        return own

    def _run_policy(self, rows: slice) -> Distribution:
        mask_logits = None if self._mask_logits is None else self._mask_logits[rows]
        return masked_distribution(self._actor.policy, take(self._inputs, rows), mask_logits)

    def _gradient(self, scalar: th.Tensor) -> th.Tensor:
        parameters = list(self._actor.parameters.values())
        parts = th.autograd.grad(scalar, parameters, retain_graph=True, materialize_grads=True)
        return th.cat([part.reshape(-1) for part in parts])

    def _weighted_gradient(self, terms: th.Tensor, weights: Array) -> Array:
        return join([self._gradient(self._weighted(terms, weights))]).astype(float)

    @functools.cached_property
    def _graph(self) -> tuple[Distribution, list[th.Tensor]]:
        distribution = self._distribution()
        return distribution, _separate_outputs(distribution)

    @property
    def _current(self) -> Distribution:
        return self._graph[0]

    @functools.cached_property
    def _frozen(self) -> Distribution:
        with th.no_grad():
            return self._distribution()

    @functools.cached_property
    def _linearized(self) -> tuple[list[th.Tensor], list[th.Tensor], tuple[th.Tensor, ...]]:
        """The network's outputs z, dummy weights c like them, and ``J'c`` for their Jacobian J.

        That is linear in c, so its derivative in c along a vector is ``J vector``: a forward-mode pass, for any layer
        that torch can differentiate twice. For an unknown distribution, the weights themselves stand in for z.
        """
        parameters = list(self._actor.parameters.values())
        outputs = [each for each in self._graph[1] or parameters if each.requires_grad]
        dummies = [th.zeros_like(each, requires_grad=True) for each in outputs]
        return (
            outputs,
            dummies,
            th.autograd.grad(outputs, parameters, dummies, create_graph=True, materialize_grads=True),
        )

    def _slope_along(self, terms: th.Tensor, vector: Any) -> th.Tensor:
        """The derivative of a sum over the steps along a vector like θ, which can be differentiated further."""
        outputs, dummies, pulled = self._linearized
        pairs = [
            (each, part) for each, part in zip(pulled, self._actor.tensors(vector), strict=True) if each.requires_grad
        ]
        tangents = th.autograd.grad(
            [each for each, _ in pairs], dummies, [part for _, part in pairs], retain_graph=True, materialize_grads=True
        )
        slopes = th.autograd.grad(terms, outputs, create_graph=True, materialize_grads=True)
        return th.stack([(slope * tangent).sum() for slope, tangent in zip(slopes, tangents, strict=True)]).sum()

    def _entropy(self, distribution: Distribution) -> th.Tensor:
        """Where it has no closed form, as with squashing, ``−E log π`` from the batch's actions, reweighted."""
        entropy = distribution.entropy()
        if entropy is not None:
            return entropy
        log_prob = distribution.log_prob(self._actions)
        return -log_prob * (log_prob - self._frozen.log_prob(self._actions)).exp()

    def _kl(self, other: Distribution) -> th.Tensor:
        pairs = zip(factors(self._frozen), factors(other), strict=True)
        return th.cat([_kl(old, new).reshape(len(self._actions), -1) for old, new in pairs], dim=1).sum(dim=1)

    def log_probs(self) -> Array:
        return join([self._frozen.log_prob(self._actions)])

    def entropy(self) -> Array:
        return join([self._entropy(self._frozen)]).astype(float)

    def sum(self, weights: Array) -> Array:
        return self._weighted_gradient(self._current.log_prob(self._actions), weights)

    def _span_sum(self, start: int, stop: int, weights: Array) -> Array:
        """A forward pass of its own: a backward pass through the whole batch for each span would be quadratic."""
        rows = slice(start, stop)
        return join([self._gradient(self._weighted(self._distribution(rows).log_prob(self._actions[rows]), weights))])

    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        return np.stack(
            [self._span_sum(start, stop, weights[start:stop]) for start, stop in itertools.pairwise(bounds)]
        )

    def rows(self, steps: Array) -> Array:
        return np.stack([self._span_sum(step, step + 1, np.ones(1)) for step in steps])

    def dot(self, vector: Array) -> Array:
        def exactly() -> Array:
            log_probs = self._current.log_prob(self._actions)
            dummy = th.zeros_like(log_probs, requires_grad=True)
            slope = self._slope_along(log_probs @ dummy, vector)
            return join(th.autograd.grad(slope, dummy, retain_graph=True)).astype(float)

        return self._derivative_along(
            vector, exactly, lambda moved: join([moved.log_prob(self._actions)]).astype(float)
        )

    def entropy_gradient(self, weights: Array) -> Array:
        return self._weighted_gradient(self._entropy(self._current), weights)

    def fisher_product(self, vector: Any, weights: Array) -> Any:
        product = self._derivative_along(
            vector,
            lambda: self._gradient(self._slope_along(self._weighted(self._kl(self._current), weights), vector)),
            lambda moved: self._gradient(self._weighted(self._kl(moved), weights)),
        )
        return product if isinstance(vector, th.Tensor) else join([product]).astype(float)

    def _derivative_along(
        self, vector: Any, exactly: Callable[[], Any], quantity: Callable[[Distribution], Any]
    ) -> Any:
        """The derivative of a quantity along a vector like θ.

        The exact way differentiates twice, which some of torch's layers, and all compiled ones, cannot do. For those
        it is a central difference.
        """
        if self._has_second_derivative:
            try:
                return exactly()
            except RuntimeError as error:
                if not re.search("not implemented|double backward|once_differentiable|create_graph", str(error)):
                    raise
                self._has_second_derivative = False
        theta, vector = (
            th.cat([each.reshape(-1) for each in self._snapshot[: len(self._actor.parameters)]]),
            self._tensor(vector),
        )
        size = th.finfo(self._like.dtype).eps ** (1 / 3) / (float(vector.norm()) or 1)
        ahead, behind = (quantity(self._distribution(theta=theta + sign * size * vector)) for sign in (1, -1))
        return (ahead - behind) / (2 * size)

    def kl_to(self, other: "AutogradScores") -> Array:
        return join([self._kl(other._frozen)]).astype(float)

    def trial(self, theta: Any) -> Trial:
        old_log_prob = self._frozen.log_prob(self._actions)
        with th.no_grad():
            try:
                new = self._distribution(theta=theta)
            except ValueError:
                # Torch refuses to build a distribution whose parameters have overflowed: that trial is too far.
                return Trial(*np.full((3, len(self._actions)), np.nan))
            parts = new.log_prob(self._actions) - old_log_prob, self._kl(new), self._entropy(new)
            return Trial(*(join([part]).astype(float) for part in parts))


def _separate_outputs(distribution: Distribution) -> list[th.Tensor]:
    """The tensors through which alone a distribution depends on the weights; none if it is of an unknown kind.

    Each is replaced by a copy, so that none is computed from another, as a σ may be from its mean.
    """
    names = {
        th.distributions.Normal: ("loc", "scale"),
        th.distributions.Categorical: ("logits",),
        th.distributions.Bernoulli: ("logits",),
    }
    is_stock = type(distribution).__module__.startswith(("stable_baselines3.", "sb3_pg_extras."))
    if not is_stock or any(type(factor) not in names for factor in factors(distribution)):
        return []
    places = [(factor, name) for factor in factors(distribution) for name in names[type(factor)]]
    for factor, name in places:
        setattr(factor, name, getattr(factor, name).clone())
    return [getattr(factor, name) for factor, name in places]


def _kl(old: Any, new: Any) -> th.Tensor:
    """Torch's own gives inf for discrete actions once a probability rounds to 0 or 1, however small the change."""
    if type(old) is th.distributions.Categorical:
        # The logits are normalised already. Doing it again puts the curvature here, where a Fisher product needs it.
        return (old.probs * (old.logits.log_softmax(-1) - new.logits.log_softmax(-1))).sum(dim=-1)
    if type(old) is th.distributions.Bernoulli:
        log = th.nn.functional.logsigmoid
        sides = ((old.logits, new.logits), (-old.logits, -new.logits))
        return th.stack([before.sigmoid() * (log(before) - log(after)) for before, after in sides]).sum(dim=0)
    return kl_divergence(old, new)

"""An actor whose θ is a controller's free parameters, each in units of its scale, and kept within its bounds.

Steps, perturbations, ridges and damping then mean the same for a gain of 0.001 as for one of 1,000.
"""

import copy

import numpy as np
import torch as th

from sb3_pg_extras.actors.base import Actor, Population, Sampler, Scores, Trial
from sb3_pg_extras.actors.critic import Critic
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.spaces import Observations


class TunedActor(Actor):
    """Wraps the actor that works in the parameters' own units. It keeps the scales of the moment when it was made."""

    def __init__(self, inner: Actor) -> None:
        super().__init__(inner.policy, inner.parameters)
        tuning = inner.policy.tuning
        assert tuning is not None
        self.inner, self.tuning, self.back_end = inner, tuning, inner.back_end  # type: ignore[misc]
        spans = {tensor: tuning.spans[name] for name, tensor in tuning.tensors.items()}

        def over_weights(values: Array, for_log_std: float) -> Array:
            parts = [
                values[spans[p]] if p in spans else np.full(p.numel(), for_log_std) for p in self.parameters.values()
            ]
            return np.concatenate(parts)

        #: True for each of the inner actor's weights that is in θ.
        self.free = over_weights(tuning.free, tuning.learns_std)
        self.scale = over_weights(tuning.scale.numpy(force=True), 1.0)[self.free]
        self._low, self._high = (
            over_weights(tuning.low, -np.inf)[self.free],
            over_weights(tuning.high, np.inf)[self.free],
        )
        #: The bounds of θ.
        self.low, self.high = self._low / self.scale, self._high / self.scale
        self.n_weights, self._fixed = len(self.scale), inner.read()

    def own_weights(self, theta: Array) -> Array:
        """The inner actor's weights at θ, moved into the bounds."""
        weights = self._fixed.astype(float)
        weights[self.free] = np.clip(theta * self.scale, self._low, self._high)
        return weights

    def over_inner(self, vector: Array) -> Array:
        """A vector like θ as one over the inner actor's weights, with 0 at those that are frozen."""
        spread = np.zeros(len(self.free))
        spread[self.free] = vector
        return spread

    def blocked(self, direction: Array) -> Array:
        """True for each entry that is at a bound, and that the direction would take beyond it."""
        weights = self.inner.read()[self.free]
        return ((weights <= self._low) & (direction < 0)) | ((weights >= self._high) & (direction > 0))

    def read(self) -> Array:
        return self.inner.read()[self.free] / self.scale

    def write(self, theta: Array) -> None:
        self.inner.write(self.own_weights(theta))

    def named(self, vector: Array) -> dict[str, Array]:
        return self.inner.named(self.over_inner(vector))

    def factors(self, parameter: th.Tensor | None, factor: Array | float) -> Array:
        return self.inner.factors(parameter, factor)[self.free]

    def named_direction(self, direction: Array, natural: bool) -> dict[str, Array]:
        return self.named(direction * self.scale if natural else direction / self.scale)

    def descend(self, gradient: Array) -> None:
        """The optimiser works on the parameters themselves, so it is shown them in units of their scales."""
        self.inner.write(self.over_inner(self.read()))
        super().descend(gradient)
        self.write(self.inner.read()[self.free])

    def critic(self) -> Critic:
        return self.inner.critic()

    def population(self, n_envs: int) -> Population:
        self.tuning.refuse_out_of_bounds()
        return _TunedPopulation(self, n_envs)

    def sampler(self, rng: np.random.Generator | None, theta: Array | None = None, sde_period: int = -1) -> Sampler:
        self.tuning.refuse_out_of_bounds()
        return self.inner.sampler(rng, None if theta is None else self.own_weights(theta), sde_period)

    def at(
        self, observations: Observations, actions: Array, mask_logits: Array | None, sequences: Sequences | None = None
    ) -> "TunedScores":
        return TunedScores(self, self.inner.at(observations, actions, mask_logits, sequences))


class _TunedPopulation(Population):
    def __init__(self, actor: TunedActor, n_envs: int) -> None:
        self._actor, self._inner = actor, actor.inner.population(n_envs)

    def assign(self, env: int, theta: Array | None, rng: np.random.Generator | None) -> None:
        self._inner.assign(env, None if theta is None else self._actor.own_weights(theta), rng)

    def __call__(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
        return self._inner(observations, mask_logits, *states)


class TunedScores(Scores):
    """The inner actor's scores, by the chain rule."""

    def __init__(self, actor: TunedActor, inner: Scores) -> None:
        self.n_weights, self._actor, self._inner, self._scale = actor.n_weights, actor, inner, actor.scale

    def without(self, held: Array) -> "TunedScores":
        """The scores of the policy in which these entries of θ are constants."""
        scores = copy.copy(self)
        scores._scale = np.where(held, 0, self._scale)
        return scores

    def _pull(self, gradients: Array) -> Array:
        return gradients[..., self._actor.free] * self._scale

    def _push(self, vector: Array) -> Array:
        return self._actor.over_inner(vector * self._scale)

    def subset(self, steps: slice | Array) -> Scores:
        scores = copy.copy(self)
        scores._inner = self._inner.subset(steps)
        return scores

    def log_probs(self) -> Array:
        return self._inner.log_probs()

    def entropy(self) -> Array:
        return self._inner.entropy()

    def sum(self, weights: Array) -> Array:
        return self._pull(self._inner.sum(weights))

    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        return self._pull(self._inner.episode_sums(weights, bounds))

    def rows(self, steps: Array) -> Array:
        return self._pull(self._inner.rows(steps))

    def dot(self, vector: Array) -> Array:
        return self._inner.dot(self._push(vector))

    def entropy_gradient(self, weights: Array) -> Array:
        return self._pull(self._inner.entropy_gradient(weights))

    def fisher_product(self, vector: Array, weights: Array) -> Array:
        return self._pull(self._inner.fisher_product(self._push(vector), weights))

    def trial(self, theta: Array) -> Trial:
        return self._inner.trial(self._actor.own_weights(theta))

    def kl_to(self, other: "TunedScores") -> Array:
        return self._inner.kl_to(other._inner)

"""The direction that NPG and TRPO share. They differ only in their step rules."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors.base import Actor, Trial
from sb3_pg_extras.actors.choices import draw_evenly
from sb3_pg_extras.algorithms.natural_defaults import (
    default_barrier,
    default_estimate_settings,
    default_noise,
    default_target_kl,
)
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import (
    Count,
    CountOrZero,
    Finite,
    NotNegative,
    PositiveSchedule,
    Rate,
    Share,
    ShrinkingFactor,
)
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.fixed_length import ActorCriticAlgorithm
from sb3_pg_extras.core.steps import Step, kl_step
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import spread
from sb3_pg_extras.maths.solvers import conjugate_gradients
from sb3_pg_extras.policies.inputs import one_hot_sizes
from sb3_pg_extras.policies.lstm import is_lstm_without_images
from sb3_pg_extras.policies.spaces import has_images


class NaturalGradientAlgorithm(ActorCriticAlgorithm):
    """Solve ``(F + ρI) x = ĝ`` by conjugate gradients, for the actor-critic gradient ĝ and the Fisher matrix F.

    :class:`TRPO` describes the arguments.
    """

    natural = True
    sub_sampling_factor: Any
    cg_max_steps: Any
    cg_damping: Any
    std_step_scale: Any
    barrier_coef: Any
    # A trained policy reaches states far from those of the first batch, where weights of SB3's size saturate tanh.
    first_layer_size = 0.25
    critic_layer_norm = True

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate = 1e-3,
        n_steps: Count | None = None,
        batch_size: Count | None = None,
        gamma: Share = 0.993,
        cg_max_steps: Count | None = None,
        cg_damping: NotNegative | None = None,
        line_search_shrinking_factor: ShrinkingFactor = 0.8,
        line_search_max_iter: Count = 10,
        n_critic_updates: CountOrZero | None = None,
        gae_lambda: Share | None = None,
        *,
        normalize_advantage: bool = True,
        target_kl: PositiveSchedule | None = None,
        sub_sampling_factor: Count | None = None,
        ent_coef: Finite = 0.0,
        discount_scores: bool = False,
        std_step_scale: NotNegative | None = None,
        barrier_coef: NotNegative | None = None,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.cg_max_steps, self.cg_damping, self.sub_sampling_factor = cg_max_steps, cg_damping, sub_sampling_factor
        self.line_search_shrinking_factor = line_search_shrinking_factor
        self.line_search_max_iter = line_search_max_iter
        self.target_kl, self.std_step_scale, self.barrier_coef = target_kl, std_step_scale, barrier_coef
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=batch_size,
            gamma=gamma,
            n_critic_updates=n_critic_updates,
            gae_lambda=gae_lambda,  # type: ignore[arg-type]
            normalize_advantage=normalize_advantage,
            ent_coef=ent_coef,
            discount_scores=discount_scores,
            **kwargs,
        )

    def default_sizes(self) -> dict[str, int]:
        """The Fisher matrix needs only a sample of a wide batch. With images, its products are most of the cost."""
        if has_images(self.observation_space):
            return super().default_sizes() | {"sub_sampling_factor": 8, "cg_max_steps": 6}
        factor = min(max(self.n_envs // 16, 1), 16)
        # Continuous actions gain from a longer solve, which is cheap unless the envs are or the policy has an LSTM.
        is_lstm = is_lstm_without_images(self.policy_class, self.observation_space)
        is_long = isinstance(self.action_space, spaces.Box) and factor == 1 and not is_lstm
        return super().default_sizes() | {"sub_sampling_factor": factor, "cg_max_steps": 20 if is_long else 10}

    def _setup_model(self) -> None:
        for name, value in default_estimate_settings(self.observation_space, self.action_space).items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        if self.barrier_coef is None:
            self.barrier_coef = default_barrier(self.observation_space, self.policy_class) if self._takes_barrier else 0
        super()._setup_model()

    @property
    def _takes_barrier(self) -> bool:
        return not (isinstance(self.action_space, spaces.Box) or self.tunes_controller)

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.barrier_coef and not self._takes_barrier:
            raise ValueError("barrier_coef is for discrete actions, and for no controller or gain: leave it out")

    def scheduled(self, name: str) -> float:
        if name == "target_kl" and self.target_kl is None:
            return default_target_kl(self.action_space, self._n_updates)
        return super().scheduled(name)

    def _noise_share(self) -> float:
        return default_noise(self.action_space)

    def estimate(self, batch: Batch) -> Array:
        return self._solve(batch, self.policy_gradient(batch))

    def _solve(self, batch: Batch, gradient: Array) -> Array:
        """``(F + ρI)⁻¹ gradient``, for a gradient that is a sum under :meth:`step_weights`."""
        weights, sample = self.step_weights(batch), self._sample(batch, "fisher")
        scores = batch.scores if sample is None else batch.scores_at(sample)
        # Both sides are means under the same weights, so the damping means the same with and without γ^t.
        shares = _shares(weights if sample is None else weights[sample])
        gradient = gradient / (weights.sum() or 1)
        units = _weight_units(batch.actor)
        factors = scores.for_solver(units)
        return units * conjugate_gradients(
            lambda x: factors * scores.fisher_product(factors * x, shares),
            units * gradient,
            self.cg_damping,
            self.cg_max_steps,
            scores.for_solver,
        )

    def _barrier_gradient(self, batch: Batch) -> Array:
        """The gradient of the mean of log π over all allowed actions, from one action drawn evenly for each state.

        Unlike the entropy's, it does not vanish with an action's probability, so it revives one that was given up.
        """
        rng = self.training_state.random_stream("barrier")
        actions = draw_evenly(self.action_space, rng, len(batch), batch.offsets)
        scores = batch.actor.at(batch.observations, actions, batch.offsets, batch.sequences)
        return scores.sum(spread(batch.advantages) * self.step_weights(batch))

    def _sample(self, batch: Batch, purpose: str) -> Array | None:
        """It is drawn at random: a fixed stride could fall in step with the episodes, and see only their starts."""
        if self.sub_sampling_factor == 1:
            return None
        rng, n_states = self.training_state.random_stream(purpose), math.ceil(len(batch) / self.sub_sampling_factor)
        return np.sort(rng.choice(len(batch), n_states, replace=False))

    def search(
        self, batch: Batch, direction: Array, improves: Callable[[Trial], bool] | None = None
    ) -> tuple[Step, Trial | None]:
        """Take the KL-scaled step, or the longest part of it that stays in the trust region and ``improves``."""
        # The barrier belongs to the step rule, so that ``estimate_gradient`` gives the return's own natural gradient.
        if self.barrier_coef and direction.any():
            direction = direction + self.barrier_coef * self._solve(batch, self._barrier_gradient(batch))
        scales = batch.actor.factors(getattr(self.policy, "log_std", None), self.std_step_scale)
        # The damping is left out of the step's length, or the KL would fall short of ``target_kl``.
        return kl_step(
            batch,
            scales * direction,
            self.scheduled("target_kl"),
            shrinking_factor=self.line_search_shrinking_factor,
            max_iter=self.line_search_max_iter,
            improves=improves,
            # The direction avoids the curvature of its own sample, so its length needs another.
            sample=self._sample(batch, "step length"),
        )


def _weight_units(actor: Actor) -> Array:
    """The unit that each weight is damped in: 1, or √n for a hidden weight on a one-hot code of n states.

    Such a weight acts in one step of n. Damped like the others, it would hardly move, and the policy would learn to do
    the same in every state.
    """
    weights, sizes = one_hot_sizes(actor.policy) or (None, np.ones(1))
    return actor.factors(weights, np.sqrt(sizes))


def _shares(weights: Array) -> Array:
    return weights / (weights.sum() or 1)

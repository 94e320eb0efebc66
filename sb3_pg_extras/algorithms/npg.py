"""Natural policy gradient (Kakade, 2001)."""

import math
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors.base import Trial
from sb3_pg_extras.core.arguments import SharedArguments
from sb3_pg_extras.core.batch import Batch
from sb3_pg_extras.core.fixed_length import ActorCriticAlgorithm
from sb3_pg_extras.core.model import PolicyName
from sb3_pg_extras.core.schedules import Scheduled
from sb3_pg_extras.core.steps import Step, fixed_step, kl_step
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.solvers import conjugate_gradients


class NPG(ActorCriticAlgorithm):
    """Solve ``(F + ρI) x = ĝ`` by conjugate gradients, for the actor-critic gradient ĝ and the Fisher matrix F.

    The step is ``sqrt(2δ / x'Fx) x``, shrunk until the KL that it really makes is within δ.

    :param learning_rate: the critic's, or a schedule
    :param n_steps: the steps from each env in a batch
    :param batch_size: the size of the critic's minibatches
    :param cg_max_steps: the most Fisher-vector products in a solve
    :param cg_damping: ρ
    :param line_search_shrinking_factor: what a step that fails is multiplied by
    :param line_search_max_iter: the trials before the update is skipped
    :param n_critic_updates: the critic's passes over each batch
    :param gae_lambda: λ, from one-step errors at 0 to whole returns at 1
    :param normalize_advantage: whether to centre the advantages, and measure ``ent_coef`` against their spread
    :param target_kl: δ, the joint action's KL averaged over the batch; or a schedule
    :param sub_sampling_factor: F uses one state in so many, drawn at random. The gradient and the KL use all.
    :param ent_coef: the weight of an entropy bonus
    :param discount_scores: whether step t's score carries the factor γ^t
    :param step_size: a number or a schedule gives the plain step ``θ += step_size · x``, with no limit on the KL
    :param kwargs: see :class:`PolicyGradient`
    """

    natural = True
    # A trained policy reaches states many warm-up deviations away, where weights of SB3's size would saturate tanh.
    first_layer_scale = 0.2
    optional_arguments = ("step_size",)

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Scheduled = 1e-3,
        n_steps: int = 2048,
        batch_size: int = 128,
        gamma: float = 0.99,
        cg_max_steps: int = 10,
        cg_damping: float = 0.1,
        line_search_shrinking_factor: float = 0.8,
        line_search_max_iter: int = 10,
        n_critic_updates: int = 10,
        gae_lambda: float = 0.95,
        *,
        normalize_advantage: bool = True,
        target_kl: Scheduled = 0.02,
        sub_sampling_factor: int = 1,
        ent_coef: float = 0.0,
        discount_scores: bool = False,
        step_size: Scheduled | None = None,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.cg_max_steps, self.cg_damping, self.sub_sampling_factor = cg_max_steps, cg_damping, sub_sampling_factor
        self.line_search_shrinking_factor = line_search_shrinking_factor
        self.line_search_max_iter = line_search_max_iter
        self.target_kl, self.step_size = target_kl, step_size
        critic = batch_size, gamma, n_critic_updates, gae_lambda
        super().__init__(
            policy, env, learning_rate, n_steps, *critic, normalize_advantage, ent_coef, discount_scores, **kwargs
        )

    def estimate(self, batch: Batch) -> Array:
        # A fixed stride could fall in step with the episodes, and see only their first states.
        n_states = math.ceil(len(batch) / self.sub_sampling_factor)
        weights, some = self.step_weights(batch), np.arange(len(batch))
        if self.sub_sampling_factor > 1:
            some = np.sort(self._stream("fisher").choice(len(batch), n_states, replace=False))
        scores = batch.scores if self.sub_sampling_factor == 1 else batch.scores_at(some)
        # Both sides are means under the same weights, so the damping means the same with and without γ^t.
        shares, gradient = _shares(weights[some]), self.policy_gradient(batch) / (weights.sum() or 1)
        return conjugate_gradients(
            lambda x: scores.fisher_product(x, shares), gradient, self.cg_damping, self.cg_max_steps
        )

    def step(self, batch: Batch, direction: Array) -> Step:
        if self.step_size is not None:
            return fixed_step(batch.actor, self.scheduled("step_size") * direction)
        return self.search(batch, direction)[0]

    def search(
        self, batch: Batch, direction: Array, improves: Callable[[Trial], bool] | None = None
    ) -> tuple[Step, Trial | None]:
        """Take the KL-scaled step, or the longest part of it that stays in the trust region and ``improves``."""
        # The damping shapes the direction alone. In the step's length it would leave part of the region unused.
        return kl_step(
            batch,
            direction,
            self.scheduled("target_kl"),
            shrinking_factor=self.line_search_shrinking_factor,
            max_iter=self.line_search_max_iter,
            improves=improves,
        )


def _shares(weights: Array) -> Array:
    return weights / (weights.sum() or 1)

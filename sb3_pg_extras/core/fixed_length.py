"""Methods that learn from fixed-length rollouts."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan, draw_seed
from sb3_pg_extras.core.annotations import Count, CountOrZero, Finite, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.blind_search import saw_nothing
from sb3_pg_extras.core.critic_fit import default_minibatch_size, default_passes, fit_to_returns
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import centred, spread
from sb3_pg_extras.policies.lstm import is_lstm_without_images
from sb3_pg_extras.policies.spaces import has_images

# Advantages that spread by less than this share of one step's reward may be nothing but the critic's errors.
_CRITIC_ERRORS = 0.25
# With fewer steps from each env, advantages would rest almost wholly on the critic.
_FEWEST_STEPS = 16
# A CNN must learn its features before anything else, which takes many updates.
_IMAGE_STEPS = 256


class FixedLengthAlgorithm(PolicyGradient):
    """The base of a method whose batch is ``n_steps`` from each env. At a time limit it bootstraps."""

    bootstraps = True
    _tries_random_policies = True
    #: The default of ``n_steps`` with up to four envs.
    usual_n_steps: ClassVar[int] = 2048

    def default_sizes(self) -> dict[str, int]:
        """More than four envs share the batch that four would collect, so that updates do not become rare."""
        usual = _IMAGE_STEPS if has_images(self.observation_space) else self.usual_n_steps
        # An LSTM has more to learn than a dense policy, and needs the updates even more.
        n_full = 1 if is_lstm_without_images(self.policy_class, self.observation_space) else 4
        # With hundreds of envs the batch grows again, up to 8 times, to spread an update's fixed costs.
        shared, grown = n_full * usual // self.n_envs, min(usual // 32, 32 * usual // self.n_envs)
        return {"n_steps": min(usual, max(shared, grown, _FEWEST_STEPS))}

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        return [CollectionPlan(draw_seed(rng), n_steps=self.n_steps, sde_period=self.sde_sample_freq)]

    def step_weights(self, batch: Batch) -> Array:
        """``[γ^t] / n``: each env step's weight in a mean over the batch."""
        return (batch.discounts if self.discount_scores else np.ones(len(batch))) / len(batch)


class ActorCriticAlgorithm(FixedLengthAlgorithm):
    """The base of a fixed-length method that fits the policy's value network to TD(λ) returns.

    A subclass writes :meth:`estimate`; the step is then the optimiser's.

    :param learning_rate: the optimiser's, or a schedule
    :param n_steps: the steps from each env in a batch. None takes 2,048, or fewer with images or over four envs.
    :param batch_size: the size of the critic's minibatches. None takes 128, or more with over 64 envs.
    :param n_critic_updates: the critic's passes over each batch. None takes 10, or fewer with over 80 envs.
    :param normalize_advantage: whether to centre the advantages, and measure ``ent_coef`` against their spread
    :param gae_lambda: λ, from one-step errors at 0 to whole returns at 1
    :param ent_coef: the weight of an entropy bonus
    :param discount_scores: whether step t's score carries the factor γ^t. The gradient of the discounted return
        needs it; leaving it out, as A2C and PPO do, lets late steps count.
    """

    has_critic = True
    batch_size: Any
    n_critic_updates: Any

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = 1e-3,
        n_steps: Count | None = None,
        batch_size: Count | None = None,
        gamma: Share = 0.99,
        n_critic_updates: CountOrZero | None = None,
        gae_lambda: Share = 0.95,
        normalize_advantage: bool = True,
        ent_coef: Finite = 0.0,
        discount_scores: bool = False,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.batch_size, self.n_critic_updates = batch_size, n_critic_updates
        self.normalize_advantage, self.ent_coef = normalize_advantage, ent_coef
        self.n_steps, self.gae_lambda, self.discount_scores = n_steps, gae_lambda, discount_scores
        super().__init__(policy, env, learning_rate=learning_rate, gamma=gamma, **kwargs)

    def default_sizes(self) -> dict[str, int]:
        sizes, is_lstm = super().default_sizes(), is_lstm_without_images(self.policy_class, self.observation_space)
        # The arguments are checked only once the sizes are chosen.
        n_steps: Any = self.n_steps if isinstance(self.n_steps, Real) else sizes["n_steps"]
        batch_size = default_minibatch_size(n_steps * self.n_envs, self.n_envs, is_lstm)
        return sizes | {"batch_size": batch_size, "n_critic_updates": default_passes(self.n_envs, is_lstm)}

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.normalize_advantage and self.n_steps * self.n_envs < 2:
            raise ValueError("normalize_advantage needs two steps in a batch: raise n_steps, or turn it off")

    def advantages(self, batch: Batch) -> tuple[Array, float]:
        """The centred advantages and their standard deviation; without ``normalize_advantage``, the raw ones and 1."""
        if self.normalize_advantage:
            return centred(batch.advantages), spread(batch.advantages)
        return batch.advantages, 1.0

    def policy_gradient(self, batch: Batch) -> Array:
        """``(1/n) Σ [γ^t] (u_t Â_t + ent_coef ∇ entropy_t)``."""
        weights, (advantages, unit) = self.step_weights(batch), self.advantages(batch)
        gradient = batch.scores.sum(weights * advantages)
        if self.ent_coef:
            gradient += self.ent_coef * unit * batch.scores.entropy_gradient(weights)
        return gradient

    def _can_learn_from(self, batch: Batch) -> bool:
        """False once every step pays the same, no episode terminates, and the critic expects just that.

        So it is with a pole that no longer falls. The advantages are then only the critic's errors, which a step of
        the usual size would follow until the policy collapses. They are nothing more either if all batches so far
        were like this, as before a sparse reward is first found.
        """
        is_expected = batch.advantages.std() < _CRITIC_ERRORS * abs(batch.rewards[0])
        is_noise = saw_nothing(self, batch) or (batch.is_uneventful and is_expected)
        return super()._can_learn_from(batch) and bool(self.ent_coef or not is_noise)

    def fit_critic(self, batch: Batch) -> dict[str, float]:
        logs, self.training_state = fit_to_returns(batch, self.training_state, self.batch_size, self.n_critic_updates)
        return logs

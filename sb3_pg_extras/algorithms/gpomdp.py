"""GPOMDP (Baxter and Bartlett, 2001), with the per-step optimal baseline of Peters and Schaal (2008)."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import update_learning_rate
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, CountOrZero, Finite, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.critic_fit import default_minibatch_size, default_passes, fit_to_returns
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH, EpisodicAlgorithm
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.likelihood_ratio import (
    gpomdp_optimal_gradient,
    optimal_share,
    returns_to_go,
    time_limit_baselines,
)
from sb3_pg_extras.maths.returns import pad_episodes
from sb3_pg_extras.policies.lstm import is_lstm_without_images

# With this many envs, the optimal baseline costs many times what all the rest of a step does.
_MANY_ENVS = 64


class GPOMDP(EpisodicAlgorithm):
    """``ĝ = (1/N) Σ_i Σ_t c_it (γ^t r_it − b_it)``, where c_t is the sum of the scores up to step t.

    It has REINFORCE's mean and less variance, since no action is credited with a reward that came before it.
    An episode that has ended counts as going on with no reward.

    With ``baseline="value"`` it is the textbooks' REINFORCE with baseline, ``ĝ = (1/N) Σ_i Σ_t γ^t u_it (G_it −
    V(s_it))``. The critic V is fitted to the returns G only after the step, so ĝ stays unbiased. Where episodes
    reach a time limit, which V cannot see coming, the baseline also has a term for the step's number.

    :param learning_rate: the actor's, or a schedule. None takes 0.3 / √(the actor's weights), or half that for
        Box actions, and at most 0.03.
    :param n_episodes: N, the episodes in a batch, over all envs. None takes 10, rounded up to an equal share for each.
    :param baseline: ``"optimal"``, one for each step and weight and blended with the mean; ``"mean"``; ``"value"``,
        a learned value of the state; or ``"none"``. Off the fast path the optimal one takes a backward pass for each
        step, so ``"auto"`` becomes ``"mean"`` there and with 64 envs or more, and otherwise ``"optimal"``.
        ``model.baseline`` says which.
    :param ent_coef: the weight of each step's entropy, in the reward's units
    :param discount_scores: whether step t's score carries the factor γ^t. The gradient of the discounted return
        needs it; leaving it out lets late steps count.
    :param normalize_gradient: whether the optimiser gets ĝ at unit length, so that the reward's scale cannot matter
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param critic_learning_rate: with ``baseline="value"``, the critic's, or a schedule
    :param n_critic_updates: with ``baseline="value"``, the critic's passes over each batch. None takes 10, or fewer
        with over 80 envs.
    :param kwargs: see :class:`PolicyGradient`
    """

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_episodes: Count | None = None,
        gamma: Share = 1.0,
        baseline: Literal["auto", "optimal", "mean", "value", "none"] = "auto",
        ent_coef: Finite = 0.0,
        discount_scores: bool = True,
        normalize_gradient: bool = True,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        critic_learning_rate: Rate = 1e-3,
        n_critic_updates: CountOrZero | None = None,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.baseline, self.ent_coef = baseline, ent_coef
        self.discount_scores, self.normalize_gradient = discount_scores, normalize_gradient
        self.critic_learning_rate = critic_learning_rate
        self.n_critic_updates: Any = n_critic_updates
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_episodes=n_episodes,
            gamma=gamma,
            max_episode_length=max_episode_length,
            **kwargs,
        )

    @property
    def has_critic(self) -> bool:  # type: ignore[override]
        return self.baseline == "value"

    def default_sizes(self) -> dict[str, int]:
        is_lstm = is_lstm_without_images(self.policy_class, self.observation_space)
        return super().default_sizes() | {"n_critic_updates": default_passes(self.n_envs, is_lstm)}

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.baseline not in ("none", "value"):
            self.require_episodes(2, "unless baseline='none' or 'value', since a lone episode is its own baseline")

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.baseline == "auto":
            is_dense = make_actor(self.policy).back_end == "closed_form"
            self.baseline = "optimal" if is_dense and self.n_envs < _MANY_ENVS else "mean"

    def estimate(self, batch: Batch) -> Array:
        weights = batch.discounts if self.discount_scores else np.ones(len(batch))
        if self.baseline == "optimal":
            # Without the factor γ^t, the discount moves from the rewards into the running sums.
            traces = batch.scores.running_sums(batch.bounds, decay=1.0 if self.discount_scores else self.gamma)
            rewards = pad_episodes(weights * batch.rewards, batch.bounds)
            gradient = gpomdp_optimal_gradient(traces, rewards, optimal_share(batch.n_episodes))
        elif self.baseline == "value":
            gradient = batch.scores.sum(weights * (batch.advantages - _time_terms(batch))) / batch.n_episodes
        else:
            # The same sum in the other order: Σ_t γ^t u_t G_t.
            to_go = returns_to_go(batch.rewards, batch.bounds, self.gamma, mean_baseline=self.baseline != "none")
            gradient = batch.scores.sum(weights * to_go) / batch.n_episodes
        if self.ent_coef:
            gradient += self.ent_coef * batch.scores.entropy_gradient(weights) / batch.n_episodes
        return gradient

    def _can_learn_from(self, batch: Batch) -> bool:
        """False if the direction is only the critic's errors, and would be scaled up to a step of the usual size.

        So it is once a pole no longer falls. The other baselines give exactly zero there.
        """
        is_noise = self.has_critic and self._is_uneventful(batch)
        return super()._can_learn_from(batch) and not (is_noise and self.normalize_gradient and not self.ent_coef)

    def fit_critic(self, batch: Batch) -> dict[str, float]:
        if not self.has_critic:
            return {}
        # The actor shares this optimiser, and gets its own rate back at the start of each update.
        update_learning_rate(self.policy.optimizer, self.scheduled("critic_learning_rate"))
        is_lstm = is_lstm_without_images(self.policy_class, self.observation_space)
        size = default_minibatch_size(len(batch), self.n_envs, is_lstm)
        # The critic would otherwise try to guess the time from the state, and its guesses would be noise.
        time_terms = _time_terms(batch)
        batch = replace(batch, returns=batch.returns - (time_terms - time_terms.mean()))
        logs, self.training_state = fit_to_returns(batch, self.training_state, size, self.n_critic_updates)
        return logs


def _time_terms(batch: Batch) -> Array:
    return time_limit_baselines(batch.advantages, batch.bounds, truncated=~batch.terminated)

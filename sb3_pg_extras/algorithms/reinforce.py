"""REINFORCE (Williams, 1992), with the optimal baseline of Peters and Schaal (2008)."""

from typing import Literal

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, Finite, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH, EpisodicAlgorithm
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.likelihood_ratio import (
    less_mean_of_others,
    optimal_baseline_gradient,
    optimal_share,
)


class REINFORCE(EpisodicAlgorithm):
    """``ĝ = (1/N) Σ_i z_i (R_i − b_i)``, where z is the sum of an episode's scores and R its discounted return.

    An episode's baseline comes from the other episodes alone, so ĝ is unbiased for the gradient of the expected
    return up to the time limit.

    :param learning_rate: the optimiser's, or a schedule. None takes 0.3 / √(the actor's weights), or half that for
        Box actions, and at most 0.03.
    :param n_episodes: N, the episodes in a batch, over all envs. None takes 10, rounded up to an equal share for each.
    :param baseline: ``"optimal"``, one for each weight and blended with the mean; ``"mean"``; or ``"none"``
    :param ent_coef: the weight of each step's entropy, in the reward's units
    :param normalize_gradient: whether the optimiser gets ĝ at unit length, so that the reward's scale cannot matter
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param kwargs: see :class:`PolicyGradient`
    """

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_episodes: Count | None = None,
        gamma: Share = 1.0,
        baseline: Literal["optimal", "mean", "none"] = "optimal",
        ent_coef: Finite = 0.0,
        normalize_gradient: bool = True,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.baseline, self.ent_coef, self.normalize_gradient = baseline, ent_coef, normalize_gradient
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_episodes=n_episodes,
            gamma=gamma,
            max_episode_length=max_episode_length,
            **kwargs,
        )

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.baseline != "none":
            self.require_episodes(2, "unless baseline='none', since a lone episode is its own baseline")

    def estimate(self, batch: Batch) -> Array:
        returns = batch.episode_returns
        if self.baseline == "optimal":
            scores = batch.scores.episode_sums(np.ones(len(batch)), batch.bounds)
            gradient = optimal_baseline_gradient(scores, returns, optimal_share(batch.n_episodes))
        else:
            excess = less_mean_of_others(returns) if self.baseline == "mean" else returns
            gradient = batch.scores.sum(np.repeat(excess, np.diff(batch.bounds))) / batch.n_episodes
        if self.ent_coef:
            gradient += self.ent_coef * batch.scores.entropy_gradient(batch.discounts) / batch.n_episodes
        return gradient

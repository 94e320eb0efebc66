"""Episodic natural actor-critic (Peters and Schaal, 2008)."""

from typing import Literal

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.critic import state_vectors
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, CountOrZero, NotNegative, PositiveSchedule, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments, refuse_dense
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH, EpisodicAlgorithm
from sb3_pg_extras.core.steps import Step, natural_step
from sb3_pg_extras.maths import Array, compatible
from sb3_pg_extras.maths.likelihood_ratio import returns_to_go
from sb3_pg_extras.maths.solvers import solve_matrix_free
from sb3_pg_extras.policies.spaces import take


class ENAC(EpisodicAlgorithm):
    """Fit ``R_i = ψ_i'w + φ(s_0i)'v`` over N episodes, where ``ψ = Σ γ^t u_t``. Then w is the natural gradient.

    The ridge regression is solved in its N × N dual form, so a neural policy costs little more than a linear one.

    :param learning_rate: None scales each step to ``target_kl``. A number or a schedule gives the plain step
        ``θ += learning_rate · w`` instead.
    :param n_episodes: N, the episodes in a batch, over all envs. None takes 10, rounded up to an equal share for each.
    :param target_kl: the most that a step may change the policy, as the joint KL averaged over the batch; or a schedule
    :param ridge: as a share of the mean squared ψ. With more weights than episodes, a small one fits noise.
    :param baseline_degree: φ is the polynomials of the start state up to this degree. ``"auto"`` takes whichever of
        0, 1 and 2 best predicts each return from the other episodes.
    :param regression: ``"least_squares"``, exact when γ = 1; ``"instrumented"``, exact for any γ, with more episodes
        than weights; or ``"time_variant"``, with a baseline for each step in place of φ, exact for any γ
    :param damping: added to the curvature that scales the step, which caps its length where the policy saturates
    :param cg_max_steps: the most products in the time-variant solve
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param kwargs: see :class:`PolicyGradient`
    """

    natural = True

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_episodes: Count | None = None,
        gamma: Share = 1.0,
        target_kl: PositiveSchedule = 0.01,
        ridge: NotNegative = 1.0,
        baseline_degree: CountOrZero | Literal["auto"] = "auto",
        regression: Literal["least_squares", "instrumented", "time_variant"] = "least_squares",
        damping: NotNegative = 0.1,
        cg_max_steps: Count = 15,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.target_kl, self.ridge, self.damping = target_kl, ridge, damping
        self.baseline_degree, self.regression, self.cg_max_steps = baseline_degree, regression, cg_max_steps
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
        self.require_episodes(3, "to fit a baseline and still have a slope")
        if self.regression == "time_variant" and self.baseline_degree != "auto":
            raise ValueError("baseline_degree does not apply to regression='time_variant', which has its own: drop it")

    def _setup_model(self) -> None:
        super()._setup_model()
        n_weights = make_actor(self.policy).n_weights
        if self.regression == "instrumented":
            refuse_dense("regression='instrumented'", n_weights, "regression='least_squares'")
            self.require_episodes(n_weights + 1, f"for regression='instrumented' with {n_weights} weights")
        elif self.regression == "least_squares":
            refuse_dense("The regression", min(n_weights, self.n_episodes), "a smaller n_episodes")

    def estimate(self, batch: Batch) -> Array:
        scores = batch.scores.episode_sums(batch.discounts, batch.bounds)
        if self.regression == "time_variant":
            return self._time_variant(batch, self.ridge * np.square(scores, dtype=float).sum() / len(scores))
        instrumented = self.regression == "instrumented"
        instruments = batch.scores.episode_sums(np.ones(len(batch)), batch.bounds) if instrumented else None
        basis = self._start_basis(batch)
        return compatible.episodic_natural_gradient(scores, batch.episode_returns, basis, self.ridge, instruments)

    def default_learning_rate(self) -> None:
        return None

    def step(self, batch: Batch, direction: Array) -> Step:
        rate = None if self.learning_rate is None else self.scheduled("learning_rate")
        return natural_step(batch, direction, rate, self.scheduled("target_kl"), self.damping)

    def _start_basis(self, batch: Batch) -> Array:
        starts = state_vectors(self.policy, take(batch.observations, batch.bounds[:-1]))
        if isinstance(self.baseline_degree, str):
            return compatible.best_start_basis(starts, batch.episode_returns)
        basis = compatible.start_basis(starts, self.baseline_degree)
        if basis is None:
            raise ValueError(
                f"baseline_degree={self.baseline_degree} has too many features for {batch.n_episodes} episodes, and "
                "would explain every return: raise n_episodes, or use baseline_degree='auto'"
            )
        return basis

    def _time_variant(self, batch: Batch, ridge: float) -> Array:
        """Solve ``(Σ_t γ^t Cov(c_t, u_t) + κI) w = Σ_t γ^t Cov(c_t, r_t)``, where c_t sums the scores up to step t.

        Centring across the episodes at each t is the same as fitting a baseline for each t together with w.
        """

        def covariance_with_scores(per_step: Array) -> Array:
            to_go = returns_to_go(per_step, batch.bounds, self.gamma, mean_baseline=True)
            return batch.scores.sum(batch.discounts * to_go)

        target = covariance_with_scores(batch.rewards)
        return solve_matrix_free(
            lambda w: covariance_with_scores(batch.scores.dot(w)), target, ridge, self.cg_max_steps
        )

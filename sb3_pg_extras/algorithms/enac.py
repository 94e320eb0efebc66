"""Episodic natural actor-critic (Peters and Schaal, 2008)."""

from collections.abc import Iterable
from numbers import Integral
from typing import Literal

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.critic import state_vectors
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan, draw_seed, pair_seeds, share_pairs
from sb3_pg_extras.core.annotations import Count, CountOrZero, NotNegative, PositiveSchedule, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments, refuse_dense
from sb3_pg_extras.core.collecting import env_position
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH, EpisodicAlgorithm, default_episodes
from sb3_pg_extras.core.steps import Step, fixed_step, kl_step
from sb3_pg_extras.maths import Array, compatible
from sb3_pg_extras.maths.likelihood_ratio import returns_to_go
from sb3_pg_extras.maths.solvers import solve_matrix_free
from sb3_pg_extras.policies.spaces import take

# The length of a controller's first step, in units of its scales.
_FIRST_STEP = 0.5
# Up to this many weights, the time-variant regression works from a table of every step's score.
_FEW_WEIGHTS = 8


class ENAC(EpisodicAlgorithm):
    """Fit ``R_i = ψ_i'w + φ(s_0i)'v`` over N episodes, where ``ψ = Σ γ^t u_t``. Then w is the natural gradient.

    The ridge regression is solved in its N × N dual form, so a neural policy costs little more than a linear one.

    :param learning_rate: None scales each step to ``target_kl``. A number or a schedule gives the plain step
        ``θ += learning_rate · w`` instead.
    :param n_episodes: N, the episodes in a batch, over all envs. None takes 10, rounded up to an equal share for each;
        with common random numbers, one pair for each env.
    :param target_kl: the most that a step may change the policy, as the joint KL averaged over the batch; or a
        schedule. None takes 0.01, or for a controller the adaptive step.
    :param ridge: as a share of the mean squared ψ. With more weights than episodes, a small one fits noise.
    :param baseline_degree: φ is the polynomials of the start state up to this degree. ``"auto"`` takes whichever of
        0, 1 and 2 best predicts each return from the other episodes.
    :param regression: ``"least_squares"``, exact when γ = 1; ``"instrumented"``, exact for any γ, with more episodes
        than weights; or ``"time_variant"``, with a baseline for each step in place of φ, exact for any γ.
        None takes the first, or for a controller the last.
    :param damping: added to the curvature that scales the step, which caps its length where the policy saturates
    :param cg_max_steps: the most products in the time-variant solve
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param common_random_numbers: whether episodes come in pairs that meet the same random numbers in the env, and
        are each other's baseline in the time-variant regression. None says yes for a controller, if it can.
    :param kwargs: see :class:`PolicyGradient`
    """

    natural = True
    _tries_random_policies = True

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_episodes: Count | None = None,
        gamma: Share = 1.0,
        target_kl: PositiveSchedule | None = None,
        ridge: NotNegative = 1.0,
        baseline_degree: CountOrZero | Literal["auto"] = "auto",
        regression: Literal["least_squares", "instrumented", "time_variant"] | None = None,
        damping: NotNegative = 0.1,
        cg_max_steps: Count = 15,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        common_random_numbers: bool | None = None,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.target_kl, self.ridge, self.damping = target_kl, ridge, damping
        self.baseline_degree, self.regression, self.cg_max_steps = baseline_degree, regression, cg_max_steps
        self.common_random_numbers = common_random_numbers  # type: ignore[assignment]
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
        if not self.common_random_numbers:
            self.require_episodes(3, "to fit a baseline and still have a slope")
        elif self.regression != "time_variant" or self.n_episodes % 2:
            raise ValueError("common_random_numbers needs regression='time_variant' and an even n_episodes: give those")
        if self.regression == "time_variant" and self.baseline_degree != "auto":
            raise ValueError("baseline_degree does not apply to regression='time_variant', which has its own: drop it")

    def default_sizes(self) -> dict[str, int]:
        if self.common_random_numbers:
            return {"n_episodes": default_episodes(2 * self.n_envs, self.n_envs)}
        return super().default_sizes()

    def _setup_model(self) -> None:
        if self.regression is None:
            is_paired = self.common_random_numbers or (self.tunes_controller and self.baseline_degree == "auto")
            self.regression = "time_variant" if is_paired else "least_squares"
        if self.common_random_numbers is None:
            is_odd = isinstance(self.n_episodes, Integral) and self.n_episodes % 2 == 1
            can_pair = self.regression == "time_variant" and not is_odd
            self.common_random_numbers = self.tunes_controller and can_pair
        if self.target_kl is None and not self.tunes_controller:
            self.target_kl = 0.01
        super()._setup_model()
        n_weights = make_actor(self.policy).n_weights
        if self.regression == "instrumented":
            refuse_dense("regression='instrumented'", n_weights, "regression='least_squares'")
            self.require_episodes(n_weights + 1, f"for regression='instrumented' with {n_weights} weights")
        elif self.regression == "least_squares":
            refuse_dense("The regression", min(n_weights, self.n_episodes), "a smaller n_episodes")

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        if not self.common_random_numbers:
            return super().waves(actor, rng)
        episodes = share_pairs(self.n_episodes // 2, self.n_envs)
        plan = CollectionPlan(draw_seed(rng), episodes=episodes, max_episode_length=self.max_episode_length)
        return [plan._replace(env_seeds=pair_seeds(episodes, env_position(self).seed, rng))]

    def estimate(self, batch: Batch) -> Array:
        if self.regression == "time_variant":
            return self._time_variant(batch)
        scores = batch.scores.episode_sums(batch.discounts, batch.bounds)
        instrumented = self.regression == "instrumented"
        instruments = batch.scores.episode_sums(np.ones(len(batch)), batch.bounds) if instrumented else None
        basis = self._start_basis(batch)
        return compatible.episodic_natural_gradient(scores, batch.episode_returns, basis, self.ridge, instruments)

    def default_learning_rate(self) -> None:
        return None

    def step(self, batch: Batch, direction: Array) -> Step:
        if self.learning_rate is not None:
            return fixed_step(batch.actor, self.scheduled("learning_rate") * direction)
        if self.target_kl is None:
            return self.adaptive_step(batch, direction, _FIRST_STEP)
        return kl_step(batch, direction, self.scheduled("target_kl"), self.damping)[0]

    def _learns_std(self) -> bool:
        """The adaptive step is far too long for log σ."""
        return self.learning_rate is not None or self.target_kl is not None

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

    def _time_variant(self, batch: Batch) -> Array:
        """Solve ``(Σ_t γ^t Cov(c_t, u_t) + κI) w = Σ_t γ^t Cov(c_t, r_t)``, where c_t sums the scores up to step t.

        Centring across the episodes at each t is the same as fitting a baseline for each t together with w.
        """
        scores = batch.scores
        if scores.n_weights <= _FEW_WEIGHTS:
            # Each product takes two passes through the policy, and a controller with a state makes them slow. One
            # pass for each weight gives every step's score, and the rest is arithmetic.
            rows = np.column_stack([scores.dot(unit) for unit in np.eye(scores.n_weights)])
            dot, total = rows.dot, rows.T.dot
            sums = np.add.reduceat(batch.discounts[:, None] * rows, batch.bounds[:-1])
        else:
            dot, total = scores.dot, scores.sum  # type: ignore[assignment]
            sums = scores.episode_sums(batch.discounts, batch.bounds)

        def covariance_with_scores(per_step: Array) -> Array:
            to_go = returns_to_go(per_step, batch.bounds, self.gamma, True, in_pairs=self.common_random_numbers)
            return total(batch.discounts * to_go)

        target = covariance_with_scores(batch.rewards)
        ridge = self.ridge * np.square(sums, dtype=float).sum() / len(sums)
        return solve_matrix_free(lambda w: covariance_with_scores(dot(w)), target, ridge, self.cg_max_steps)

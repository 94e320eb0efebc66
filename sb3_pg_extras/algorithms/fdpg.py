"""Finite-difference policy gradient (Peters and Schaal, 2008), with the step of ARS (Mania et al., 2018)."""

from typing import Literal

from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import NoiseKind
from sb3_pg_extras.core.annotations import Count, Finite, NotNegative, PositiveSchedule, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments, refuse_dense
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH
from sb3_pg_extras.core.perturbed import FIRST_STEP, PerturbationAlgorithm
from sb3_pg_extras.core.steps import Step, fixed_step
from sb3_pg_extras.maths import Array, perturbation
from sb3_pg_extras.maths.returns import spread


class FDPG(PerturbationAlgorithm):
    """Estimate the gradient from ``y = (R(θ + hε) − R(θ − hε)) / 2`` over M pairs. The bias is of order h².

    The step is ``θ += learning_rate · 2h ĝ / (spread of the returns)``, which for SPSA is that of ARS.

    :param learning_rate: a number or a schedule. None takes 0.02, or for a controller the adaptive step.
    :param n_delta: M, the pairs in a batch. None takes 8, or 2 for a controller, rounded up to the same number
        for each env.
    :param delta_std: h, or a schedule. None takes 0.05, or 0.5 / √(its parameters) for a controller.
    :param n_top: learn from only this many pairs, those with the best returns, as ARS does. It adds bias.
    :param differences: ``"spsa"``: each entry of ε is ±1, and ``ĝ = mean(y ε) / h``. ``"regression"``: ε is normal,
        and ĝ is the least-squares fit. ``"coordinate"``: one pair for each weight, whatever ``n_delta`` is.
    :param ridge: for the regression, as a share of the mean squared ε
    :param deterministic: whether episodes take the most likely action. On a finite MDP the return is then piecewise
        constant in θ, and only sampled actions give the policy's gradient.
    :param alive_bonus_offset: added to each reward for learning; -1 removes an alive bonus of 1
    :param common_random_numbers: whether both members of a pair meet the same random numbers, in the env and in
        the policy, so that their difference is due to the weights
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param kwargs: see :class:`PolicyGradient`
    """

    usual_learning_rate = 0.02

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_delta: Count | None = None,
        delta_std: PositiveSchedule | None = None,
        n_top: Count | None = None,
        gamma: Share = 1.0,
        differences: Literal["spsa", "regression", "coordinate"] = "spsa",
        ridge: NotNegative = 0.0,
        deterministic: bool = True,
        alive_bonus_offset: Finite = 0.0,
        common_random_numbers: bool = True,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.differences, self.ridge, self.deterministic = differences, ridge, deterministic
        self.n_delta, self.delta_std, self.n_top = n_delta, delta_std, n_top
        self.alive_bonus_offset, self.common_random_numbers = alive_bonus_offset, common_random_numbers
        self.max_episode_length = max_episode_length
        super().__init__(policy, env, learning_rate=learning_rate, gamma=gamma, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.differences == "coordinate" and self.n_top is not None:
            raise ValueError("n_top does not apply to differences='coordinate', which needs every pair: drop it")
        if self.differences != "regression" and self.ridge:
            raise ValueError("ridge applies only to differences='regression': choose that, or drop it")

    def _setup_model(self) -> None:
        super()._setup_model()
        n_weights = make_actor(self.policy).n_weights
        if self.differences == "regression":
            refuse_dense("The regression", min(n_weights, self.n_delta), "differences='spsa'")
        elif self.differences == "coordinate":
            refuse_dense("differences='coordinate'", n_weights, "differences='spsa'")

    def noise_kind(self) -> NoiseKind:
        return "signs" if self.differences == "spsa" else "normal" if self.differences == "regression" else "coordinate"

    def estimate(self, batch: Batch) -> Array:
        (noise, returns), size = self.pairs(batch), self.sizes(batch)
        if self.differences == "coordinate":
            gradient = perturbation.half_differences(returns) / size
        elif self.differences == "regression":
            gradient = perturbation.regression_gradient(noise, returns, size, self.ridge)
        else:
            gradient = perturbation.mirrored_gradient(noise, returns, size)
        return self.over_all_weights(batch.actor, gradient)

    def step(self, batch: Batch, direction: Array) -> Step:
        size = self.noise_scale()
        if self.learning_rate is None:
            step = self.adaptive_step(batch, direction, FIRST_STEP)
        else:
            rate = self.scheduled("learning_rate")
            step = fixed_step(batch.actor, rate * 2 * size * direction / spread(self.pairs(batch).returns))
        return Step(step.moved, step.logs | {"delta_std": float(size)})

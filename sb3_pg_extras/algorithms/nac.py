"""Natural actor-critic with LSTD-Q(λ) (Peters and Schaal, 2008)."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.critic import state_vectors
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, NotNegative, PositiveSchedule, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments, refuse_dense
from sb3_pg_extras.core.fixed_length import FixedLengthAlgorithm
from sb3_pg_extras.core.steps import Step, natural_step
from sb3_pg_extras.maths import Array, compatible, features
from sb3_pg_extras.maths.returns import discounted_sums
from sb3_pg_extras.maths.solvers import solve_matrix_free
from sb3_pg_extras.policies.spaces import Observations, as_env_gives

# Up to this many weights, solver="auto" takes the direct solve.
_FEW_WEIGHTS = 100
# A critic with nearly as many features as steps explains the rewards by itself.
_STEPS_PER_FEATURE = 8


class NAC(FixedLengthAlgorithm):
    """Fit ``Q(s, a) = u(s, a)'w + φ(s)'v`` by LSTD-Q(λ), where u is the score. Then w is the natural gradient.

    The critic is solved afresh for each batch; the policy's value network is not used.

    :param learning_rate: None scales each step to ``target_kl``. A number or a schedule gives the plain step
        ``θ += learning_rate · w`` instead.
    :param n_steps: the steps from each env in a batch. None takes 2,048, or fewer with images or over four envs.
    :param gae_lambda: λ
    :param target_kl: the most that a step may change the policy, as the joint KL averaged over the batch; or a schedule
    :param critic_features: φ: ``"linear"``, ``"quadratic"``, ``"auto"`` (those terms and random cosines, as many
        as the batch can fit), or a function from a NumPy batch of observations to features (n, k). A constant is
        always included.
    :param damping: the ridge on w, also added to the curvature that scales the step
    :param solver: ``"direct"``; ``"gmres"``, which builds no matrix of scores; or ``"auto"``, direct up to 100
        weights
    :param gmres_max_steps: the most products in a matrix-free solve
    :param forgetting: the share of earlier batches' statistics that is kept. It needs the direct solve, trades bias for
        variance, and holds the observation statistics fixed after the first batch.
    :param discount_scores: whether step t's score carries the factor γ^t
    :param kwargs: see :class:`PolicyGradient`
    """

    natural = True

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_steps: Count | None = None,
        gamma: Share = 0.99,
        gae_lambda: Share = 0.95,
        target_kl: PositiveSchedule = 0.01,
        critic_features: Literal["auto", "quadratic", "linear"] | Callable[[Observations], Array] = "auto",
        damping: NotNegative = 0.1,
        solver: Literal["auto", "direct", "gmres"] = "auto",
        gmres_max_steps: Count = 20,
        forgetting: Share = 0.0,
        discount_scores: bool = False,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.target_kl, self.critic_features, self.damping = target_kl, critic_features, damping
        self.solver, self.gmres_max_steps, self.forgetting = solver, gmres_max_steps, forgetting
        self.n_steps, self.gae_lambda, self.discount_scores = n_steps, gae_lambda, discount_scores
        super().__init__(policy, env, learning_rate=learning_rate, gamma=gamma, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.forgetting and self.solver == "gmres":
            raise ValueError("forgetting needs the matrix that solver='gmres' never builds: use solver='direct'")

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.policy.state_size:
            raise ValueError(
                "NAC does not take a policy with memory, since its LSTD critic needs observations that are the env's "
                "true state: use ENAC, NPG or TRPO, or stack frames"
            )
        if self._solves_directly(n_weights := make_actor(self.policy).n_weights):
            refuse_dense("The direct solve", n_weights, "solver='gmres' with forgetting=0")

    def estimate(self, batch: Batch) -> Array:
        weights = self.step_weights(batch) * len(batch)

        def trace(terms: Array) -> Array:
            return (discounted_sums(terms, self.gamma * self.gae_lambda, batch.stops).T * weights).T

        here, differences = self._features(batch)
        project = compatible.lstd_projection(here, differences, trace)
        surprise = project(batch.rewards)
        if compatible.explains_everything(surprise, trace(batch.rewards)):
            return np.zeros(batch.actor.n_weights)
        if not self._solves_directly(batch.actor.n_weights):
            return solve_matrix_free(
                lambda x: batch.scores.sum(project(batch.scores.dot(x)) / len(batch)),
                batch.scores.sum(surprise / len(batch)),
                self.damping,
                self.gmres_max_steps,
            )
        system = compatible.lstd_system(
            batch.scores.rows(np.arange(len(batch))), here, differences, batch.rewards, trace
        )
        n_steps: float = len(batch)
        if self.forgetting:
            memory = self.training_state.memory
            if np.shape(memory.get("lstd_system", 0)) == system.shape:
                system += self.forgetting * memory["lstd_system"]
                n_steps += self.forgetting * memory["lstd_steps"]
            self.training_state = self.training_state.remembering(lstd_system=system, lstd_steps=n_steps)
        return compatible.solve_lstd_system(system / n_steps, batch.actor.n_weights, self.damping)

    def default_learning_rate(self) -> None:
        return None

    def step(self, batch: Batch, direction: Array) -> Step:
        rate = None if self.learning_rate is None else self.scheduled("learning_rate")
        return natural_step(batch, direction, rate, self.scheduled("target_kl"), self.damping)

    def _solves_directly(self, n_weights: int) -> bool:
        return self.solver == "direct" or (self.solver == "auto" and (n_weights <= _FEW_WEIGHTS or self.forgetting > 0))

    def _moves_statistics(self) -> bool:
        return super()._moves_statistics() and not self.forgetting

    def _moves_scales(self) -> bool:
        return super()._moves_scales() and not self.forgetting

    def _features(self, batch: Batch) -> tuple[Array, Array]:
        """``φ(s_t)`` and ``φ(s_t) − γ φ(s_(t+1))``, where φ is 0 after termination."""
        states = np.vstack([self._states(batch.observations), self._states(batch.final_observations)])
        # The features need inputs of ordinary size. Under forgetting they must also stay the same between batches.
        if self.policy.normalizer is None and not self.forgetting:
            states = features.standardised(states)
        here, finals = np.split(self._phi(states), [len(batch)])
        after = np.roll(here, -1, axis=0)
        after[batch.stops] = finals * ~batch.terminated[:, None]
        return here, here - self.gamma * after

    def _states(self, observations: Observations) -> Array:
        if callable(self.critic_features):
            return np.asarray(self.critic_features(as_env_gives(observations, self.observation_space)), dtype=float)
        return state_vectors(self.policy, observations)

    def _phi(self, states: Array) -> Array:
        n_steps = self.n_steps * self.n_envs
        if self.critic_features == "auto":
            return features.value_features(states, budget=n_steps // _STEPS_PER_FEATURE)
        degree = 2 if self.critic_features == "quadratic" else 1
        n_features = math.comb(states.shape[1] + degree, degree)
        refuse_dense("The critic", n_features, "critic_features='auto'")
        if n_features >= n_steps:
            raise ValueError(
                f"The critic's {n_features} features would explain all {n_steps} steps of a batch, and leave nothing "
                "to learn: raise n_steps, or use critic_features='auto'"
            )
        return features.polynomial(states, degree)

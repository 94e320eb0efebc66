"""Policy gradients with parameter-based exploration (Sehnke et al., 2010)."""

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, Finite, NotNegative, PositiveSchedule, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH
from sb3_pg_extras.core.perturbed import FIRST_STEP, PerturbationAlgorithm
from sb3_pg_extras.core.steps import Step, fixed_step
from sb3_pg_extras.maths import Array, perturbation
from sb3_pg_extras.maths.returns import spread

# The learned σ stays within this factor of delta_std, either way: exploration neither dies nor explodes.
_STD_RANGE = 100.0
_REMEMBERED_PAIRS = 8


class PGPE(PerturbationAlgorithm):
    """Ascend the mean return of a deterministic policy whose weights are drawn from ``N(μ, σ²)``, in μ and in log σ.

    ``ĝ_μ = mean(y ε) / σ`` over mirrored pairs ``μ ± σε``, where y is half a pair's difference in return. The step is
    the natural one, ``σ² ĝ_μ`` and ``ĝ_logσ / 2``, over the spread of the returns. The policy holds μ.

    :param learning_rate: μ's, as a multiple of σ; or a schedule. None takes 0.8, or for a controller the adaptive step.
    :param n_delta: the pairs in a batch. None takes 8, or 2 for a controller, rounded up to the same number
        for each env.
    :param delta_std: where σ starts. A schedule scales the learned σ along with it. None takes 0.05, or
        0.5 / √(its parameters) for a controller.
    :param n_top: learn μ from only this many pairs, those with the best returns, as ARS does. It adds bias.
    :param std_learning_rate: log σ's; 0 keeps σ fixed
    :param alive_bonus_offset: added to each reward for learning; -1 removes an alive bonus of 1
    :param common_random_numbers: whether both members of a pair meet the same random numbers, in the env and in
        the policy, so that their difference is due to the weights
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param kwargs: see :class:`PolicyGradient`
    """

    usual_learning_rate = 0.8

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_delta: Count | None = None,
        delta_std: PositiveSchedule | None = None,
        n_top: Count | None = None,
        gamma: Share = 1.0,
        std_learning_rate: NotNegative = 0.1,
        alive_bonus_offset: Finite = 0.0,
        common_random_numbers: bool = True,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.std_learning_rate = std_learning_rate
        self.n_delta, self.delta_std, self.n_top = n_delta, delta_std, n_top
        self.alive_bonus_offset, self.common_random_numbers = alive_bonus_offset, common_random_numbers
        self.max_episode_length = max_episode_length
        super().__init__(policy, env, learning_rate=learning_rate, gamma=gamma, **kwargs)

    def noise_scale(self) -> Array | float:
        """σ: one number at first, and then one for each perturbed weight."""
        return super().noise_scale() * np.exp(self.training_state.memory.get("log_std_growth", 0.0))

    def estimate(self, batch: Batch) -> Array:
        gradient = perturbation.mirrored_gradient(*self.pairs(batch), self.sizes(batch))
        return self.over_all_weights(batch.actor, gradient)

    def step(self, batch: Batch, direction: Array) -> Step:
        growth = self.training_state.memory.get("log_std_growth", 0.0)
        if self.learning_rate is None:
            step = self.adaptive_step(batch, np.exp(growth) * direction, FIRST_STEP * np.exp(growth))
        else:
            natural = self.over_all_weights(batch.actor, np.square(self.noise_scale())) * direction
            rate = self.scheduled("learning_rate")
            step = fixed_step(batch.actor, rate * natural / spread(self.pairs(batch).returns))
        change = self.std_learning_rate * self._log_std_direction(*self.all_pairs(batch))
        growth, limit = growth + change, np.log(_STD_RANGE)
        self.training_state = self.training_state.remembering(log_std_growth=np.clip(growth, -limit, limit))
        return Step(step.moved, step.logs | {"delta_std": float(np.mean(self.noise_scale()))})

    def _log_std_direction(self, noise: Array, returns: Array) -> Array:
        """A pair's baseline is the other pairs' mean return. A lone pair has none, so it takes the latest batches'."""
        earlier = np.reshape(self.training_state.memory.get("latest_pairs", []), (-1, 2))
        if len(returns) == 1:
            returns = np.vstack([returns, earlier])
            self.training_state = self.training_state.remembering(latest_pairs=returns[:_REMEMBERED_PAIRS])
        return perturbation.log_std_gradient(noise, returns) / (2 * spread(returns))

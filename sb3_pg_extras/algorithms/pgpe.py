"""Policy gradients with parameter-based exploration (Sehnke et al., 2010)."""

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.core.arguments import SharedArguments
from sb3_pg_extras.core.batch import Batch
from sb3_pg_extras.core.episodic import MAX_EPISODE_LENGTH
from sb3_pg_extras.core.model import PolicyName
from sb3_pg_extras.core.perturbed import PerturbationAlgorithm
from sb3_pg_extras.core.schedules import Scheduled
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

    :param learning_rate: μ's, as a share of σ; or a schedule
    :param n_delta: the pairs in a batch. Envs beyond this number stand idle.
    :param delta_std: where σ starts. A schedule scales the learned σ along with it.
    :param n_top: learn μ from only this many pairs, those with the best returns, as ARS does. It adds bias.
    :param std_learning_rate: log σ's; 0 keeps σ fixed
    :param alive_bonus_offset: added to each reward for learning; -1 removes an alive bonus of 1
    :param common_random_numbers: whether both members of a pair meet the same random numbers
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    :param kwargs: see :class:`PolicyGradient`
    """

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Scheduled = 0.8,
        n_delta: int = 8,
        delta_std: Scheduled = 0.05,
        n_top: int | None = None,
        gamma: float = 1.0,
        std_learning_rate: float = 0.1,
        alive_bonus_offset: float = 0.0,
        common_random_numbers: bool = True,
        max_episode_length: int = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.std_learning_rate = std_learning_rate
        self._log_std_growth: Array | float = 0.0
        self._latest_pairs: list[list[float]] = []
        episodes = gamma, alive_bonus_offset, common_random_numbers, max_episode_length
        super().__init__(policy, env, learning_rate, n_delta, delta_std, n_top, *episodes, **kwargs)

    def noise_scale(self) -> Array | float:
        """σ: one number at first, and then one for each perturbed weight."""
        return super().noise_scale() * np.exp(self._log_std_growth)

    def draw_noise(self, rng: np.random.Generator, n_weights: int) -> Array:
        return rng.standard_normal((self.n_delta, n_weights))

    def estimate(self, batch: Batch) -> Array:
        return self.spread_out(batch.actor, perturbation.mirrored_gradient(*self.pairs(batch), self.noise_scale()))

    def step(self, batch: Batch, direction: Array) -> Step:
        rate, variance = self.lr_schedule(self._current_progress_remaining), np.square(self.noise_scale())
        natural = self.spread_out(batch.actor, variance) * direction
        step = fixed_step(batch.actor, rate * natural / spread(self.pairs(batch).returns))
        change = self.std_learning_rate * self._log_std_direction(*self.all_pairs(batch))
        self._log_std_growth = np.clip(self._log_std_growth + change, -np.log(_STD_RANGE), np.log(_STD_RANGE))
        return Step(step.moved, {"delta_std": float(np.mean(self.noise_scale()))})

    def _log_std_direction(self, noise: Array, returns: Array) -> Array:
        """A pair's baseline is the other pairs' mean return. A lone pair has none, so it takes the latest batches'."""
        earlier = np.reshape(self._latest_pairs, (-1, 2))
        if len(returns) == 1:
            returns = np.vstack([returns, earlier])
            self._latest_pairs = returns[:_REMEMBERED_PAIRS].tolist()
        return perturbation.log_std_gradient(noise, returns) / (2 * spread(returns))

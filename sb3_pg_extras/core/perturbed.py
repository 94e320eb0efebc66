"""Methods that learn from episodes under perturbed weights."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors.base import Actor, Sampler
from sb3_pg_extras.core.arguments import SharedArguments
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.batch import Batch
from sb3_pg_extras.core.episodic import warm_up_episodes
from sb3_pg_extras.core.model import PolicyName
from sb3_pg_extras.core.rollout import Wave
from sb3_pg_extras.core.schedules import Scheduled
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.perturbation import best_pairs
from sb3_pg_extras.policies.spaces import Observations, take


class Pairs(NamedTuple):
    """Each pair's noise ε over the perturbed weights, and its returns under θ + σε and θ − σε."""

    noise: Array
    returns: Array


class PerturbationAlgorithm(PolicyGradient):
    """The base of a method whose batch is one episode under each of ``n_delta`` mirrored pairs of weight vectors.

    The perturbed weights never enter ``self.policy``, so evaluation and checkpoints see the unperturbed policy.

    :param n_delta: the pairs in a batch. Envs beyond this number stand idle.
    :param delta_std: the size σ of the perturbation, or a schedule
    :param n_top: learn from only this many pairs, those with the best returns, as ARS does. It adds bias.
    :param alive_bonus_offset: added to each reward for learning; -1 removes an alive bonus of 1
    :param common_random_numbers: whether both members of a pair meet the same random numbers, in the env and in
        the policy, so that their difference is due to the weights
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    """

    uses_scores = False
    optional_arguments = ()
    deterministic = True

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Scheduled,
        n_delta: int,
        delta_std: Scheduled,
        n_top: int | None,
        gamma: float,
        alive_bonus_offset: float,
        common_random_numbers: bool,
        max_episode_length: int,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.n_delta, self.delta_std, self.n_top = n_delta, delta_std, n_top
        self.alive_bonus_offset, self.common_random_numbers = alive_bonus_offset, common_random_numbers
        self.max_episode_length = max_episode_length
        self._noise = np.empty((0, 0))
        super().__init__(policy, env, learning_rate, gamma, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.n_top is not None and self.n_top > self.n_delta:
            raise ValueError(f"n_top must be at most n_delta, which is {self.n_delta}, not {self.n_top}")

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """A policy that was trained without noise acts without it: its probabilities were never learned."""
        return super().predict(observation, state, episode_start, deterministic or self.deterministic, action_masks)

    @abstractmethod
    def draw_noise(self, rng: np.random.Generator, n_weights: int) -> Array:
        """ε, one row a pair."""

    def noise_scale(self) -> Array | float:
        """σ."""
        if (std := self.scheduled("delta_std")) == 0:
            raise ValueError("The schedule for delta_std gave 0, which leaves nothing to compare: keep it above 0")
        return std

    def perturbed(self, actor: Actor) -> Array:
        """True for each weight that can change an episode."""
        idle = getattr(self.policy, "log_std", None) if self.deterministic else None
        return np.concatenate([np.full(part.numel(), part is not idle) for part in actor.parameters.values()])

    def spread_out(self, actor: Actor, values: Array | float) -> Array:
        """A vector over the perturbed weights as one over all the actor's."""
        vector = np.zeros(actor.n_weights)
        vector[self.perturbed(actor)] = values
        return vector

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterator[Wave]:
        """A VecEnv's own reset takes no seed, so pairs run in waves: each env plays θ + σε, and then θ − σε."""
        theta, scale = actor.read(), self.noise_scale()
        self._noise = self.draw_noise(rng, int(self.perturbed(actor).sum()))
        for first in range(0, len(self._noise), self.n_envs):
            changes = [self.spread_out(actor, scale * noise) for noise in self._noise[first : first + self.n_envs]]
            quota = (np.arange(self.n_envs) < len(changes)).astype(int)
            seeds = rng.integers(2**31 - self.n_envs, size=2).tolist()
            for sign, seed in zip((1, -1), seeds[:1] * 2 if self.common_random_numbers else seeds, strict=True):
                # Spawned, because a generator seeded with the same number would repeat the env's own draws.
                streams = np.random.default_rng(seed).spawn(len(changes)) if not self.deterministic else repeat(None)
                samplers = [
                    actor.sampler(own, theta + sign * change) for own, change in zip(streams, changes, strict=False)
                ]
                if len(samplers) < self.n_envs:
                    samplers.append(actor.sampler(None))
                yield Wave(_one_each(samplers), self.max_episode_length, quota, seed)

    def warm_up_wave(self, actor: Actor, rng: np.random.Generator) -> Wave:
        return warm_up_episodes(self, actor, rng, 2 * self.n_delta, self.max_episode_length)

    def all_pairs(self, batch: Batch) -> Pairs:
        """Every pair of the batch."""
        returns = batch.episode_returns + self.alive_bonus_offset * batch.episode_totals(batch.discounts)
        groups = np.split(returns, range(2 * self.n_envs, len(returns), 2 * self.n_envs))
        return Pairs(self._noise, np.vstack([group.reshape(2, -1).T for group in groups]))

    def pairs(self, batch: Batch) -> Pairs:
        """The ``n_top`` best pairs."""
        noise, returns = self.all_pairs(batch)
        kept = slice(None) if self.n_top is None else best_pairs(returns, self.n_top)
        return Pairs(noise[kept], returns[kept])

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_noise"]


def _one_each(samplers: Sequence[Sampler]) -> Sampler:
    """Sampler i acts in env i, and the last one in all the rest."""
    if len(samplers) == 1:
        return samplers[0]
    envs = [slice(index, index + 1) for index in range(len(samplers) - 1)] + [slice(len(samplers) - 1, None)]

    def sample(obs: Observations, offsets: Array | None) -> Array:
        parts = zip(samplers, envs, strict=True)
        return np.concatenate([act(take(obs, rows), None if offsets is None else offsets[rows]) for act, rows in parts])

    return sample

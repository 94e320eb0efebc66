"""Methods that learn from whole episodes."""

from collections.abc import Iterable

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.core.arguments import SharedArguments
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.model import PolicyName
from sb3_pg_extras.core.rollout import Wave
from sb3_pg_extras.core.schedules import Scheduled

#: The default of ``max_episode_length``: above the 27,000 steps of an Atari episode, and reached in seconds.
MAX_EPISODE_LENGTH = 50_000

_WARM_UP_EPISODES = 4


def episodes_wave(model: PolicyGradient, actor: Actor, rng: np.random.Generator, n_episodes: int, cap: int) -> Wave:
    """Episodes shared evenly among the envs. Those left over go to envs drawn at random, so that all count alike."""
    quota = np.full(model.n_envs, n_episodes // model.n_envs)
    quota[rng.permutation(model.n_envs)[: n_episodes % model.n_envs]] += 1
    return Wave(actor.sampler(rng), cap, quota)


def warm_up_episodes(model: PolicyGradient, actor: Actor, rng: np.random.Generator, at_most: int, cap: int) -> Wave:
    """A few episodes, and never more than a batch."""
    return episodes_wave(model, actor, rng, min(at_most, max(model.n_envs, _WARM_UP_EPISODES)), cap)


class EpisodicAlgorithm(PolicyGradient):
    """The base of a method whose batch is ``n_episodes`` whole episodes. A time limit simply ends the return.

    A subclass writes :meth:`estimate`; the step is then the optimiser's.

    :param learning_rate: the optimiser's, or a schedule. None takes 0.3 / √(the actor's weights), at most 0.03.
    :param n_episodes: the episodes in a batch, over all envs
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    """

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Scheduled | None = None,
        n_episodes: int = 10,
        gamma: float = 1.0,
        max_episode_length: int = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.n_episodes, self.max_episode_length = n_episodes, max_episode_length
        super().__init__(policy, env, learning_rate, gamma, **kwargs)

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[Wave]:
        return [episodes_wave(self, actor, rng, self.n_episodes, self.max_episode_length)]

    def warm_up_wave(self, actor: Actor, rng: np.random.Generator) -> Wave:
        return warm_up_episodes(self, actor, rng, self.n_episodes, self.max_episode_length)

    def require_episodes(self, least: int, reason: str) -> None:
        """Raise a ValueError if a batch has fewer episodes than this."""
        if self.n_episodes < least:
            raise ValueError(f"n_episodes must be at least {least} {reason}, not {self.n_episodes}")

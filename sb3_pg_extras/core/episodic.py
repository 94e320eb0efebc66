"""Methods that learn from whole episodes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan, draw_seed, share_episodes
from sb3_pg_extras.core.annotations import Count, Rate, Share
from sb3_pg_extras.core.arguments import MAX_DENSE, PolicyName, SharedArguments
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.steps import adam_rate

#: The default of ``max_episode_length``: above the 27,000 steps of an Atari episode, and reached in seconds.
MAX_EPISODE_LENGTH = 50_000


def default_episodes(least: int, n_envs: int) -> int:
    """At least so many, with the same number for each env. It stops at what a regression over episodes can take."""
    return min(math.ceil(least / n_envs) * n_envs, MAX_DENSE)


class EpisodicAlgorithm(PolicyGradient):
    """The base of a method whose batch is ``n_episodes`` whole episodes. A time limit simply ends the return.

    A subclass writes :meth:`estimate`; the step is then the optimiser's.

    :param learning_rate: the optimiser's, or a schedule. None takes 0.3 / √(the actor's weights), or half that for
        Box actions, and at most 0.03.
    :param n_episodes: the episodes in a batch, over all envs. None takes 10, rounded up to an equal share for each.
    :param max_episode_length: an episode that lasts longer is an error; it is not cut short
    """

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_episodes: Count | None = None,
        gamma: Share = 1.0,
        max_episode_length: Count = MAX_EPISODE_LENGTH,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.n_episodes: Any = n_episodes
        self.max_episode_length = max_episode_length
        super().__init__(policy, env, learning_rate=learning_rate, gamma=gamma, **kwargs)

    def default_sizes(self) -> dict[str, int]:
        return {"n_episodes": default_episodes(10, self.n_envs)}

    def default_learning_rate(self) -> float | None:
        """A blank Gaussian's σ is only half a unit of the network's output, so its mean gets steps half as long.

        With the usual ones, a policy that has learned to balance a pole may lose it again.
        """
        is_blank_gaussian = isinstance(self.action_space, spaces.Box) and not self.tunes_controller
        return adam_rate(make_actor(self.policy), 0.15) if is_blank_gaussian else super().default_learning_rate()

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        episodes = share_episodes(self.n_episodes, self.n_envs, rng)
        return [CollectionPlan(draw_seed(rng), episodes=episodes, max_episode_length=self.max_episode_length)]

    def _is_uneventful(self, batch: Batch) -> bool:
        """A time limit ends the return here, so episodes of unequal lengths have something to teach."""
        return batch.is_uneventful and not np.ptp(np.diff(batch.bounds))

    def require_episodes(self, least: int, reason: str) -> None:
        """Raise a ValueError if a batch has fewer episodes than this."""
        if self.n_episodes < least:
            raise ValueError(f"n_episodes must be at least {least} {reason}, not {self.n_episodes}")

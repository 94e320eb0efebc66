"""How an env got to where it is, so that another worker can take it there again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from sb3_pg_extras.workers.messages import WorkerLost

# A longer episode is not remembered. If its worker is lost, the env starts a new one.
_LONGEST_TRAIL = 50_000


@dataclass
class Trail:
    """An env's last reset, and the actions since.

    A simulator's state often cannot be pickled. But if it takes its random numbers from ``np_random``, the same reset
    and the same actions bring it back.

    :param start: ``np_random`` as it was before the reset, and the reset's keywords; None if they are not known
    :param observation: the latest one, to tell whether a replay has arrived at the same place
    """

    start: tuple[Any, dict[str, Any]] | None = None
    actions: list[Any] = field(default_factory=list)
    observation: Any = None

    def extend(self, news: "Trail") -> None:
        """Add what has happened since the last news."""
        if news.start is not None:
            self.start, self.actions = news.start, []
        self.actions += news.actions
        self.observation = news.observation
        if self.start is None or len(self.actions) > _LONGEST_TRAIL:
            self.start, self.actions = None, []


class LeavesTrail(gym.Wrapper):
    """Records an env's trail, and calls ``on_progress`` after each step and reset."""

    #: True if the env could not be brought back to where a lost worker had it.
    needs_reset = False

    def __init__(self, env: gym.Env, on_progress: Callable[[], None]) -> None:
        super().__init__(env)
        self._on_progress, self._news = on_progress, Trail()

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        self._news, self.needs_reset = Trail((copy.deepcopy(self.np_random), keywords)), False
        self._news.observation, info = self.env.reset(**keywords)
        self._on_progress()
        return self._news.observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.needs_reset:
            raise WorkerLost("An env lost its episode together with its worker: reset it, or call learn again")
        self._news.actions.append(copy.copy(action))  # The env may edit its action.
        result = self.env.step(action)
        self._news.observation = result[0]
        self._on_progress()
        return result

    def take_news(self) -> Trail:
        """What has happened since this was last called."""
        news, self._news = self._news, Trail(observation=self._news.observation)
        return news

    def retrace(self, trail: Trail) -> None:
        """Take a new env along a trail."""
        has_arrived = False
        if trail.start is not None:
            self.np_random, keywords = trail.start
            self.reset(**keywords)
            has_ended = any(any(self.step(action)[2:4]) for action in trail.actions)
            has_arrived = not has_ended and data_equivalence(self._news.observation, trail.observation)
        self.needs_reset = not has_arrived

"""The worker's side: its envs, and what can be asked of them."""

import contextlib
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pg_extras.collection.envs import GuardedResets
from sb3_pg_extras.workers.messages import Failure, dumps
from sb3_pg_extras.workers.trails import LeavesTrail, Trail

#: From a ``DummyVecEnv`` of one env, what all envs are sent, and what that env alone is sent, to its reply.
Job = Callable[[Any, Any, Any], Any]


@dataclass
class Recipe:
    """All that is needed to make an env, or to make it again as it now is. The parent keeps it.

    :param changes: the latest job that set each attribute, or called each method with arguments
    """

    make: Callable[[], gym.Env]
    changes: dict[str, tuple[Job, Any]] = field(default_factory=dict)
    trail: Trail = field(default_factory=Trail)


class EnvGroup:
    """The envs of one worker, by their numbers.

    :param beat_seconds: how often to show the parent that the envs are making progress
    """

    def __init__(self, beat_seconds: float) -> None:
        self.envs: dict[int, DummyVecEnv] = {}
        self._trails: dict[int, LeavesTrail] = {}
        self._beat_seconds = beat_seconds

    def answer(self, request: bytes, beat: Callable[[], None]) -> bytes:
        """Run a method of this class. The reply has its result or its failure, and the news of each env's trail."""
        self._beat, self._last_beat = beat, time.monotonic()
        try:
            method, *arguments = pickle.loads(request)
            result = dumps(getattr(self, method)(*arguments))
        except Exception as error:
            result = dumps(Failure.of(error))
        return dumps((result, {index: env.take_news() for index, env in self._trails.items()}))

    def build(self, recipes: dict[int, Recipe], specs: dict[str, bytes]) -> None:
        """Make the envs.

        :param specs: the parent's Gymnasium registry, pickled, since the user's script does not run here
        """
        for index, recipe in recipes.items():
            try:
                env = recipe.make()
            except gym.error.UnregisteredEnv:
                for name in specs.keys() - gym.registry.keys():
                    with contextlib.suppress(Exception):  # It may need a module that only the parent has.
                        gym.registry[name] = pickle.loads(specs[name])
                env = recipe.make()
            self._trails[index] = LeavesTrail(env, self._note_progress)
            self.envs[index] = DummyVecEnv([lambda: GuardedResets(self._trails[index])])  # noqa: B023
            for job, shared in recipe.changes.values():
                job(self.envs[index], shared, None)
            self._trails[index].retrace(recipe.trail)
            self._note_progress()

    def run(self, job: Job, shared: bytes, own: dict[int, Any]) -> dict[int, Any]:
        """Do a job for some of the envs."""
        unpickled = pickle.loads(shared)
        return {index: job(self.envs[index], unpickled, part) for index, part in own.items()}

    def close(self) -> None:
        """Close the envs."""
        self._trails.clear()
        while self.envs:
            self.envs.popitem()[1].close()

    def _note_progress(self) -> None:
        if time.monotonic() > self._last_beat + self._beat_seconds:
            self._last_beat = time.monotonic()
            self._beat()

    def __del__(self) -> None:
        """Dask only forgets the group of a client that has gone, and a simulator may have processes to end."""
        self.close()

    def __reduce__(self) -> NoReturn:
        """Dask may spill a result to disk, from which a simulator would come back without its state."""
        raise TypeError("The envs of a worker stay in its memory")

"""Measure the return of a model, live or saved."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pg_extras.collection.envs import mask_reader
from sb3_pg_extras.collection.vec_normalize import frozen_statistics
from sb3_pg_extras.experiments.config.hyperparams import positive_integer
from sb3_pg_extras.experiments.config.names import canonical_algo
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.runs.building import open_env
from sb3_pg_extras.experiments.runs.vector_envs import LoggedVectorEnv
from sb3_pg_extras.experiments.sb3_internals import (
    abandon_game,
    episode_rewards,
    normalizers,
    own_monitor,
    saved_budget,
)
from sb3_pg_extras.experiments.storage.saved import ModelFile
from sb3_pg_extras.global_random import own_random_numbers

logger = logging.getLogger(__name__)

#: Where an episode is cut off if the env has no time limit: a deterministic policy may walk into a wall for ever.
MAX_EPISODE_STEPS = 10_000
_CUT_OFF = "An evaluation episode was cut off after %d steps; set a time limit with --env-kwargs max_episode_steps:N"

#: From an observation, a recurrent policy's state and whether an episode starts, to the action and the next state.
_Act = Callable[[Any, Any, np.ndarray], tuple[np.ndarray, Any]]


@dataclass(frozen=True)
class Episodes:
    """The outcome of an evaluation.

    :param returns: Each episode's undiscounted return, in the env's own rewards
    :param lengths: Each episode's number of env steps
    :param successes: ``info["is_success"]`` at the end of each episode, if the env reports it
    """

    returns: list[float]
    lengths: list[int]
    successes: list[bool]

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    def summary(self) -> dict[str, Any]:
        """Return the figures and the episodes behind them, ready for JSON."""
        figures = {"n_episodes": len(self.returns), "mean_reward": self.mean_return}
        figures |= {"std_reward": float(np.std(self.returns)), "mean_length": float(np.mean(self.lengths))}
        if self.successes:
            figures["success_rate"] = float(np.mean(self.successes))
        return {**figures, "episode_rewards": self.returns, "episode_lengths": self.lengths}


def run_episodes(model: BaseAlgorithm, env: VecEnv, n_episodes: int, seed: int, deterministic: bool = True) -> Episodes:
    """Run a model for some episodes, with the env's action masks if it has any.

    :param model: Any SB3 model. If it trains under ``VecNormalize``, ``env`` gets a copy of its statistics.
    :param env: From ``make_env(config, training=False)``
    :param n_episodes: How many
    :param seed: For the env and, meanwhile, the global generators, so that equal seeds give equal episodes
    :param deterministic: Take the most likely action
    """
    expect("env", env, VecEnv, "build it with make_env(config, training=False)")
    n_episodes = positive_integer("n_episodes", n_episodes)
    if not (isinstance(base := env.unwrapped, DummyVecEnv | LoggedVectorEnv) and env.num_envs == 1):
        raise ValueError("episodes are run on one env in this process; build it with make_env(config, training=False)")
    with own_random_numbers(seed), _statistics_of(model, env):
        env.seed(seed)
        act = _acting(model, env, deterministic)
        episodes = _play(act, env, base.envs[0]) if isinstance(base, DummyVecEnv) else _play_native(act, env, base)
        returns, lengths, infos = zip(*islice(episodes, n_episodes), strict=True)
    return Episodes(list(returns), list(lengths), [bool(info["is_success"]) for info in infos if "is_success" in info])


@contextmanager
def _statistics_of(model: BaseAlgorithm, env: VecEnv) -> Iterator[None]:
    """Make an env normalise observations as the model's own does now, and learn nothing from them."""
    for source, target in zip(normalizers(model.get_vec_normalize_env()), normalizers(env), strict=False):
        target.norm_obs, target.norm_obs_keys = source.norm_obs, source.norm_obs_keys
        if source.norm_obs and source is not target:
            target.obs_rms, target.clip_obs, target.epsilon = deepcopy(source.obs_rms), source.clip_obs, source.epsilon
    with ExitStack() as undo:
        for normalizer in normalizers(env):
            undo.enter_context(frozen_statistics(normalizer))
        yield


def _acting(model: BaseAlgorithm, env: VecEnv, deterministic: bool) -> _Act:
    read_masks = mask_reader(env) if "action_masks" in inspect.signature(model.predict).parameters else None

    def act(observation: Any, state: Any, is_start: np.ndarray) -> tuple[np.ndarray, Any]:
        masks: dict[str, Any] = {} if read_masks is None else {"action_masks": np.array(read_masks())}
        return model.predict(observation, state, is_start, deterministic, **masks)

    return act


def _play(act: _Act, env: VecEnv, game: gym.Env) -> Iterator[tuple[float, int, dict]]:
    """Yield the return, length and last info of episode after episode. ``game`` is the one env inside ``env``."""
    monitor, has_limit = own_monitor(game), env.env_is_wrapped(TimeLimit)[0]
    limits_games = is_wrapped(monitor, TimeLimit) or _has_frame_limit(game)
    observation: Any = None
    while True:
        # A VecEnv resets itself when an episode ends, so reset only at the start and after an episode was cut off.
        if observation is None:
            abandon_game(game)
            observation = env.reset()
        rewards, state, done = episode_rewards(monitor), None, np.ones(1, bool)
        for steps in count(1):
            action, state = act(observation, state, done)
            observation, _, done, (info,) = env.step(action)
            # Atari's wrapper reports a lost life as an ending. The game is over only if the Monitor was reset.
            if done[0] and (episode_rewards(monitor) is not rewards or info.get("TimeLimit.truncated")):
                break
            # A time limit outside the Monitor restarts with each life, so it cannot end a game that regains lives.
            if steps >= MAX_EPISODE_STEPS and not limits_games and (done[0] or not has_limit):
                logger.warning(_CUT_OFF, steps)
                break
        if episode_rewards(monitor) is rewards:
            observation = None
        yield round(float(sum(rewards)), 6), len(rewards), info


def _play_native(act: _Act, env: VecEnv, base: LoggedVectorEnv) -> Iterator[tuple[float, int, dict]]:
    """As ``_play``, on a vector env of one. Each episode begins with ``reset()``, so no step is a reset step."""
    settings = getattr(base.env.spec, "kwargs", {})
    has_limit = settings.get("max_episode_steps") or settings.get("max_num_frames_per_episode")
    while True:
        observation, state, done = env.reset(), None, np.ones(1, bool)
        for steps in count(1):
            action, state = act(observation, state, done)
            observation, _, done, (info,) = env.step(action)
            if done[0]:
                break
            if steps >= MAX_EPISODE_STEPS and not has_limit:
                logger.warning(_CUT_OFF, steps)
                break
        yield round(float(info["episode"]["r"] if done[0] else base.return_so_far()), 6), steps, info


def _has_frame_limit(game: gym.Env) -> bool:
    """Atari's emulator ends a game by itself, at 108,000 frames, and so has no ``TimeLimit``."""
    spec = game.unwrapped.spec
    return spec is not None and bool(spec.kwargs.get("max_num_frames_per_episode"))


def evaluate(
    path: str | Path,
    *,
    which: str | int | None = None,
    n_episodes: int = 20,
    seed: int = 0,
    deterministic: bool = True,
    render: bool = False,
    algo: str | None = None,
    env: str | None = None,
    conf_file: str | Path | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    vec_env: str | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Evaluate a saved model on its run's env, with that run's wrappers and the model's statistics.

    :param path: A run folder, ours or the zoo's, or a zip
    :param which: In a folder: ``"final"``, ``"best"``, ``"last"`` (checkpoint) or a checkpoint's env steps
    :param n_episodes: How many episodes
    :param seed: Seeds the env, and the actions if they are sampled
    :param deterministic: Take the most likely action
    :param render: Show the episodes in a window
    :param algo: The algorithm, for a zip that does not name it and lies in no run folder
    :param env: An env in place of the recorded one
    :param conf_file: A yaml file with the wrappers, for a zip that lies in no run folder
    :param env_kwargs: Keywords for the env, added to the recorded ones
    :param gym_packages: Modules to import besides the recorded ones
    :param vec_env: In place of the run's. ``"gymnasium"`` takes a native vector env, and the rest a single env.
    :param device: The torch device
    :return: what was evaluated and ``Episodes.summary()``, ready for JSON
    """
    saved = ModelFile.find(path, which)
    config = saved.config(algo, env, gym_packages, env_only=True)
    config = config if conf_file is None else config.with_entry(conf_file)
    if algo is not None and canonical_algo(algo) != config.algo:
        raise ValueError(f"{saved.path} was trained by {config.algo}, not {algo}; leave out --algo")
    config = replace(config, seed=seed, vec_env=vec_env or config.vec_env, device=device)
    config = config.override(env_kwargs=env_kwargs)
    config = config.override(env_kwargs={"render_mode": "human"} if render else None)
    return {
        "model": str(saved.path),
        "algo": config.algo,
        "env": config.env,
        "timesteps": saved.header.get("num_timesteps"),
        "total_timesteps": saved_budget(saved.header),
        "deterministic": deterministic,
        "seed": config.seed,
        **run_saved(saved, resolve_run(config), n_episodes, deterministic).summary(),
    }


def run_on_new_env(model: BaseAlgorithm, run: ResolvedRun, n_episodes: int) -> Episodes:
    """Score a model on a new env with the run's seed. A used env may hold state that a seeded reset does not clear."""
    with open_env(run, training=False) as env:
        return run_episodes(model, env, n_episodes, run.config.seed)


def run_saved(saved: ModelFile, run: ResolvedRun, n_episodes: int, deterministic: bool = True) -> Episodes:
    """Run a saved model for some episodes on a new env, with the run's seed."""
    config = replace(run.config, needs_normalized_env=saved.needs_normalized_env)
    # Unpickling a schedule may need the zoo or another version of Python. Acting uses none, so they are replaced.
    schedules = {key: 0.0 for key in ("learning_rate", "clip_range") if isinstance(saved.header.get(key), dict)}
    replaced = {**schedules, "lr_schedule": None}
    with open_env(replace(run, config=config), training=False) as env:
        saved.restore_statistics(env)
        # Loading seeds the global generators, which a training run in this process may be using.
        with own_random_numbers(config.seed), blame(f"cannot load {saved.path}"):
            model = run.algorithm.load(saved.path, env=env, device=config.device, custom_objects=replaced)
            model.set_random_seed(config.seed)
        return run_episodes(model, model.env, n_episodes, config.seed, deterministic)

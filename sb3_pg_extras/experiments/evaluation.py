"""Measure the return of a model, live or saved."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.experiments.building import close_env, make_env
from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.model_files import load_model
from sb3_pg_extras.experiments.names import canonical_algo
from sb3_pg_extras.experiments.saved import ModelFile

logger = logging.getLogger(__name__)

#: Where an episode is cut off if the env has no time limit: a deterministic policy may walk into a wall for ever.
MAX_EPISODE_STEPS = 10_000


@dataclass(frozen=True)
class Episodes:
    """
    The outcome of an evaluation.

    :param returns: Each episode's undiscounted return, in the env's own rewards
    :param lengths: Each episode's number of steps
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
    """
    Run a model for some episodes, with the env's action masks if it has any.

    :param model: Any SB3 model. If it trains under ``VecNormalize``, ``env`` gets its present statistics.
    :param env: From ``make_env(config, training=False)``
    :param n_episodes: How many
    :param seed: The env's seed, so that equal seeds give equal first starts
    :param deterministic: Take the most likely action
    """
    source, target = model.get_vec_normalize_env(), unwrap_vec_normalize(env)
    if source is not None and target is not None and source.norm_obs:
        target.obs_rms = source.obs_rms
    env.seed(seed)
    returns, lengths, infos = zip(*(_run_episode(model, env, deterministic) for _ in range(n_episodes)), strict=True)
    return Episodes(list(returns), list(lengths), [bool(info["is_success"]) for info in infos if "is_success" in info])


def _run_episode(model: BaseAlgorithm, env: VecEnv, deterministic: bool) -> tuple[float, int, dict[str, Any]]:
    """Return an episode's return, length and last info."""
    masked = env.has_attr("action_masks") and "action_masks" in inspect.signature(model.predict).parameters
    observation: Any = env.reset()
    # The Monitor's list for this episode: no wrapper has scaled it, and it also covers an episode that a wrapper ends.
    rewards = env.get_attr("rewards")[0]
    state, done = None, np.ones(1, bool)
    for _ in count() if env.env_is_wrapped(TimeLimit)[0] else range(MAX_EPISODE_STEPS):
        masks: dict[str, Any] = {"action_masks": np.stack(env.env_method("action_masks"))} if masked else {}
        action, state = model.predict(observation, state, done, deterministic, **masks)
        observation, _, done, (info,) = env.step(action)
        # Atari's wrapper reports a lost life as an ending, but the game goes on.
        if done[0] and ("episode" in info or "lives" not in info):
            break
    else:
        remedy = "set a time limit with --env-kwargs max_episode_steps:N"
        logger.warning("An evaluation episode was cut off after %d steps; %s", MAX_EPISODE_STEPS, remedy)
    record = info.get("episode") or {"r": sum(rewards), "l": len(rewards)}
    return float(record["r"]), int(record["l"]), info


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
    device: str = "auto",
) -> dict[str, Any]:
    """
    Evaluate a saved model on its run's env, with that run's wrappers and the model's statistics.

    :param path: A run folder, ours or the zoo's, or a zip
    :param which: In a folder: ``"final"``, ``"best"``, ``"last"`` (checkpoint) or a checkpoint's steps
    :param n_episodes: How many episodes
    :param seed: Seeds the env, and the actions if they are sampled
    :param deterministic: Take the most likely action
    :param render: Show the episodes in a window
    :param algo: The algorithm, for a zip that does not name it and lies in no run folder
    :param env: An env in place of the recorded one
    :param conf_file: A yaml file with the wrappers, for a zip that lies in no run folder
    :param env_kwargs: Keywords for the env, added to the recorded ones
    :param gym_packages: Modules to import besides the recorded ones
    :param device: The torch device
    :return: what was evaluated and ``Episodes.summary()``, ready for JSON
    """
    saved = ModelFile.find(path, which)
    config = saved.config(algo, env, gym_packages, env_only=True).with_entry(conf_file)
    if algo is not None and canonical_algo(algo) != config.algo:
        raise ValueError(f"{saved.path} was trained by {config.algo}, not {algo}; leave out --algo")
    env_kwargs = {**(env_kwargs or {}), **({"render_mode": "human"} if render else {})}
    config = replace(config, seed=seed, device=device).override(env_kwargs=env_kwargs)
    return {
        "model": str(saved.path),
        "algo": config.algo,
        "env": config.env,
        "timesteps": saved.header.get("num_timesteps"),
        "total_timesteps": saved.header.get("_total_timesteps"),
        "deterministic": deterministic,
        "seed": seed,
        **run_saved(saved, config, n_episodes, deterministic).summary(),
    }


def run_saved(saved: ModelFile, config: RunConfig, n_episodes: int, deterministic: bool = True) -> Episodes:
    """Run a saved model for some episodes on a new env, with the config's seed."""
    env = make_env(config, training=False)
    try:
        # A pickled schedule may need the zoo or another Python, and acting needs none.
        schedules = {key: 0.0 for key in ("learning_rate", "clip_range") if isinstance(saved.header.get(key), dict)}
        replaced = {**schedules, "lr_schedule": None}
        model = load_model(
            saved.path, config.algo, env, saved.statistics, device=config.device, custom_objects=replaced
        )
        if (normalizer := model.get_vec_normalize_env()) is not None:
            normalizer.training = normalizer.norm_reward = False
        model.set_random_seed(config.seed)
        assert model.env is not None
        return run_episodes(model, model.env, n_episodes, config.seed, deterministic)
    finally:
        close_env(env)

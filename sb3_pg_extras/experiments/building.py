"""From a resolved config to the env, the model and the callbacks that it describes."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecFrameStack,
    VecNormalize,
    unwrap_vec_normalize,
)

from sb3_pg_extras.collection.envs import GuardedResets
from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.episode_ends import LogEpisodeEnds
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.hyperparams import constructor_arguments, policy_class
from sb3_pg_extras.experiments.names import algorithm_class, check_keywords, env_spec, import_object
from sb3_pg_extras.experiments.normalization import configure_policy, normalize_settings, policy_normalizes
from sb3_pg_extras.policies.spaces import leaves


@contextmanager
def own_random_numbers(seed: int) -> Iterator[None]:
    """Seed the global generators, which an env may draw from, and put them back afterwards as training left them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as undo:
        undo.callback(random.setstate, python_state)
        undo.callback(np.random.set_state, numpy_state)
        undo.enter_context(torch.random.fork_rng(devices, device_type="cuda"))
        random.seed(seed)
        np.random.seed(seed)
        # torch.manual_seed would also seed the devices whose state is not put back.
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in devices)):
            generator.manual_seed(seed)
        yield


def normalizers(env: VecEnv | None) -> list[VecNormalize]:
    """Return every ``VecNormalize`` around an env, the outermost first. A config may name one as a wrapper too."""
    outermost = None if env is None else unwrap_vec_normalize(env)
    return [] if outermost is None else [outermost, *normalizers(outermost.venv)]


def _components(config: RunConfig, key: str) -> list[Callable[..., Any]]:
    items = deepcopy(config.hyperparams.get(key, []))
    return [partial(import_object(path), **kwargs) for item in items for path, kwargs in item.items()]


def _wrap(env: Any, wrappers: list[Callable[..., Any]]) -> Any:
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for wrapper in wrappers:
            env = wrapper(env)
        on_failure.pop_all()
    return env


def _seeded_workers(makers: list[Callable[[], gym.Env]], seed: int) -> SubprocVecEnv:
    """Each worker process has global generators of its own, which nothing else seeds."""

    def make(rank: int) -> gym.Env:
        set_random_seed(seed + rank)
        return makers[rank]()

    return SubprocVecEnv([partial(make, rank) for rank in range(len(makers))])


def _make_base_envs(config: RunConfig, spec: EnvSpec, training: bool, monitor_dir: Path | None) -> VecEnv:
    settings = deepcopy(config.hyperparams)
    if settings.get("env_kwargs") and spec.entry_point is not None:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        check_keywords(settings["env_kwargs"], creator, also=("max_episode_steps", "disable_env_checker"))
    # An evaluation starts with a reset, wherever the one before it stopped.
    monitor_kwargs = settings.get("monitor_kwargs", {}) | ({} if training else {"allow_early_resets": True})
    wrappers = _components(config, "env_wrapper")
    guard: list[Any] = [GuardedResets] if training and config.vec_env == "subproc" else []
    make: Callable[..., VecEnv] = partial(
        make_vec_env,
        partial(gym.make, spec),
        seed=config.seed,
        env_kwargs=settings.get("env_kwargs"),
        wrapper_class=partial(_wrap, wrappers=[*wrappers, *guard, LogEpisodeEnds] if wrappers else guard),
        # Yaml has lists, and Monitor needs tuples.
        monitor_kwargs={key: tuple(value) if type(value) is list else value for key, value in monitor_kwargs.items()},
    )
    if not training:
        return make()
    if config.vec_env == "subproc":
        # An env that cannot be made shows its cause here, but only a broken pipe from a worker.
        make().close()
    return make(
        n_envs=settings.get("n_envs", 1),
        monitor_dir=None if monitor_dir is None else str(monitor_dir),
        vec_env_cls=partial(_seeded_workers, seed=config.seed) if config.vec_env == "subproc" else DummyVecEnv,
    )


def _scale_rewards(env: VecEnv, **settings: Any) -> VecNormalize:
    """A ``VecNormalize`` that leaves the observations to the policy."""
    if unknown := set(settings.get("norm_obs_keys") or ()) - leaves(env.observation_space).keys():
        raise ValueError(f"norm_obs_keys names {sorted(unknown)}, which the observations lack; correct or drop it")
    settings["norm_obs"] = False
    return VecNormalize(env, **settings)


def make_env(config: RunConfig, *, training: bool = True, monitor_dir: Path | None = None) -> VecEnv:
    """
    Build a config's env, with the wrappers in the zoo's order. A training env seeds the global random generators.

    :param config: From ``resolve_config``
    :param training: False gives one env in this process, with raw rewards and frozen statistics
    :param monitor_dir: Where to log the training episodes, if anywhere
    """
    expect("config", config, RunConfig, "give what resolve_config(algo, env) returns")
    spec = env_spec(config.env, config.gym_packages)
    # For envs that draw from the global generators while they are built.
    if training:
        set_random_seed(config.seed)
    with nullcontext() if training else own_random_numbers(config.seed), blame(f"cannot make {config.env}"):
        wrappers = _components(config, "vec_env_wrapper")
        if (settings := normalize_settings(config)) is not None:
            rewards_only = policy_normalizes(config) and not config.needs_normalized_env
            wrappers.append(partial(_scale_rewards if rewards_only else VecNormalize, **settings))
        if "frame_stack" in config.hyperparams:
            wrappers.append(partial(VecFrameStack, n_stack=config.hyperparams["frame_stack"]))
        env = _wrap(_make_base_envs(config, spec, training, monitor_dir), wrappers)
    for normalizer in [] if training else normalizers(env):
        normalizer.training = normalizer.norm_reward = False
    return env


def close_env(env: VecEnv) -> None:
    """Close an env, even one whose worker processes were interrupted in the middle of a step."""
    base = env.unwrapped
    if isinstance(base, SubprocVecEnv) and base.waiting:
        # Closing would wait for answers that were read already.
        for process in base.processes:
            process.terminate()
    with suppress(EOFError, ConnectionError):
        env.close()


def policy_name(config: RunConfig, env: VecEnv) -> str:
    """Return the config's policy, or the one that suits the env's observations."""
    if isinstance(env.observation_space, gym.spaces.Dict):
        suitable = "MultiInputPolicy"
    else:
        suitable = "CnnPolicy" if is_image_space(env.observation_space) else "MlpPolicy"
    return config.hyperparams.get("policy", suitable)


def make_model(config: RunConfig, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
    """
    Build a config's untrained model.

    :param config: From ``resolve_config``
    :param env: From ``make_env``
    :param kwargs: Constructor keywords that do not change what is learned: ``verbose`` and ``tensorboard_log``
    """
    cls = algorithm_class(config.algo)
    with blame(config.origin):
        policy = policy_class(policy_name(config, env), cls)
        arguments = constructor_arguments(config.hyperparams, cls)
        check_keywords(arguments.get("policy_kwargs") or (), policy)
        if policy_normalizes(config):
            arguments["normalize_observations"] = True
        model = cls(policy, env, seed=config.seed, device=config.device, **arguments, **kwargs)
    configure_policy(config, model)
    share_discount(config, model)
    return model


def share_discount(config: RunConfig, model: BaseAlgorithm) -> None:
    """Give the reward normaliser the model's discount, unless the config states one for the normaliser alone."""
    normalizer, settings = model.get_vec_normalize_env(), config.hyperparams.get("normalize")
    if settings:
        has_its_own = isinstance(settings, dict) and "gamma" in settings and "gamma" not in config.hyperparams
    else:
        listed = (item for wrapper in config.hyperparams.get("vec_env_wrapper", []) for item in wrapper.items())
        has_its_own = any("gamma" in kwargs and import_object(path) is type(normalizer) for path, kwargs in listed)
    if normalizer is not None and not has_its_own:
        normalizer.gamma = getattr(model, "gamma", normalizer.gamma)


def make_callbacks(config: RunConfig) -> list[BaseCallback]:
    """Build the callbacks that a config lists."""
    with blame(f"{config.origin}: callback"):
        return [callback() for callback in _components(config, "callback")]

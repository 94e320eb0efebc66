"""From a resolved config to the env, the model and the callbacks that it describes."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize

from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.hyperparams import constructor_arguments, policy_class
from sb3_pg_extras.experiments.names import algorithm_class, check_keywords, env_spec, import_object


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


def _make_base_envs(config: RunConfig, spec: EnvSpec, training: bool, monitor_dir: Path | None) -> VecEnv:
    settings = deepcopy(config.hyperparams)
    if settings.get("env_kwargs") and spec.entry_point is not None:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        check_keywords(settings["env_kwargs"], creator, also=("max_episode_steps", "disable_env_checker"))
    monitor_kwargs = settings.get("monitor_kwargs", {})
    make = partial(
        make_vec_env,
        partial(gym.make, spec),
        seed=config.seed,
        env_kwargs=settings.get("env_kwargs"),
        wrapper_class=partial(_wrap, wrappers=_components(config, "env_wrapper")),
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
        vec_env_cls=SubprocVecEnv if config.vec_env == "subproc" else DummyVecEnv,
    )


def make_env(config: RunConfig, *, training: bool = True, monitor_dir: Path | None = None) -> VecEnv:
    """
    Build a config's env, with the wrappers in the zoo's order. This seeds the global random generators.

    :param config: From ``resolve_config``
    :param training: False gives one env in this process, with raw rewards and frozen statistics
    :param monitor_dir: Where to log the training episodes, if anywhere
    """
    spec = env_spec(config.env, config.gym_packages)
    # For envs that draw from the global generators while they are built.
    set_random_seed(config.seed)
    with blame(f"cannot make {config.env}"):
        wrappers = _components(config, "vec_env_wrapper")
        if normalize := config.hyperparams.get("normalize"):
            kwargs = {} if normalize is True else normalize
            frozen = {} if training else {"training": False, "norm_reward": False}
            wrappers.append(partial(VecNormalize, **(kwargs | frozen)))
        if "frame_stack" in config.hyperparams:
            wrappers.append(partial(VecFrameStack, n_stack=config.hyperparams["frame_stack"]))
        return _wrap(_make_base_envs(config, spec, training, monitor_dir), wrappers)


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
        model = cls(policy, env, seed=config.seed, device=config.device, **arguments, **kwargs)
    share_discount(config, model)
    return model


def share_discount(config: RunConfig, model: BaseAlgorithm) -> None:
    """Give the reward normaliser the model's discount, unless the config states one for the normaliser alone."""
    normalizer, settings = model.get_vec_normalize_env(), config.hyperparams.get("normalize")
    has_its_own = isinstance(settings, dict) and "gamma" in settings and "gamma" not in config.hyperparams
    if normalizer is not None and not has_its_own:
        normalizer.gamma = getattr(model, "gamma", normalizer.gamma)


def make_callbacks(config: RunConfig) -> list[BaseCallback]:
    """Build the callbacks that a config lists."""
    with blame(f"{config.origin}: callback"):
        return [callback() for callback in _components(config, "callback")]

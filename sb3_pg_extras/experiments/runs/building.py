"""From a resolved run to the env, the model and the callbacks that it describes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from sb3_pg_extras.collection.envs import GuardedResets
from sb3_pg_extras.experiments.config.hyperparams import policy_class
from sb3_pg_extras.experiments.config.names import check_keywords
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.runs.normalization import add_vec_normalize, configure_normalization
from sb3_pg_extras.experiments.sb3_internals import LogEpisodeEnds, close_env, normalizers
from sb3_pg_extras.global_random import own_random_numbers


def _wrap(env: Any, wrappers: Sequence[Callable[..., Any]]) -> Any:
    """Apply wrappers in order, and close the env if one of them fails."""
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for wrapper in wrappers:
            env = wrapper(env)
        on_failure.pop_all()
    return env


def _seeded_workers(makers: list[Callable[[], gym.Env]], seed: int) -> SubprocVecEnv:
    """Start a process for each env, and seed its global generators, which SB3 leaves unseeded."""

    def make(rank: int) -> gym.Env:
        set_random_seed(seed + rank)
        return makers[rank]()

    return SubprocVecEnv([partial(make, rank) for rank in range(len(makers))])


def _make_base_envs(run: ResolvedRun, training: bool, monitor_dir: Path | None) -> VecEnv:
    config = run.config
    # An env or a wrapper may edit the lists and dictionaries that it is given, so it gets copies.
    settings, wrappers = deepcopy(config.hyperparams), deepcopy(run.env_wrappers)
    if settings.get("env_kwargs") and run.env_creator is not None:
        check_keywords(settings["env_kwargs"], run.env_creator, also=("max_episode_steps", "disable_env_checker"))
    # An evaluation may stop in the middle of an episode, and the next one has to reset the env from there.
    monitor_kwargs = settings.get("monitor_kwargs", {}) | ({} if training else {"allow_early_resets": True})
    guard: list[Any] = [GuardedResets] if training and config.vec_env == "subproc" else []
    make: Callable[..., VecEnv] = partial(
        make_vec_env,
        partial(gym.make, run.env_spec),
        seed=config.seed,
        env_kwargs=settings.get("env_kwargs"),
        wrapper_class=partial(_wrap, wrappers=[*wrappers, *guard, LogEpisodeEnds] if wrappers else guard),
        # Yaml has lists, and Monitor needs tuples.
        monitor_kwargs={key: tuple(value) if type(value) is list else value for key, value in monitor_kwargs.items()},
    )
    if not training:
        return make()
    if config.vec_env == "subproc":
        # If making the env fails in a worker, we see only a broken pipe. Make one here first to get the real error.
        make().close()
    return make(
        n_envs=settings.get("n_envs", 1),
        monitor_dir=None if monitor_dir is None else str(monitor_dir),
        vec_env_cls=partial(_seeded_workers, seed=config.seed) if config.vec_env == "subproc" else DummyVecEnv,
    )


def make_env(config: RunConfig | ResolvedRun, *, training: bool = True, monitor_dir: Path | None = None) -> VecEnv:
    """Build a config's env, with the wrappers in the zoo's order. A training env seeds the global random generators.

    :param config: From ``resolve_config``
    :param training: False gives one env in this process, with raw rewards and frozen statistics
    :param monitor_dir: Where to log the training episodes, if anywhere
    """
    run = resolve_run(config)
    config = run.config
    wrappers = deepcopy(run.vec_env_wrappers)
    if config.normalize is not None:
        wrappers.append(partial(add_vec_normalize, run))
    if "frame_stack" in config.hyperparams:
        wrappers.append(partial(VecFrameStack, n_stack=config.hyperparams["frame_stack"]))
    # An env may draw from the global generators while it is built, so they are seeded first.
    if training:
        set_random_seed(config.seed)
    with nullcontext() if training else own_random_numbers(config.seed), blame(f"cannot make {config.env}"):
        env = _wrap(_make_base_envs(run, training, monitor_dir), wrappers)
    for normalizer in [] if training else normalizers(env):
        normalizer.training = normalizer.norm_reward = False
    return env


@contextmanager
def open_env(run: ResolvedRun, *, training: bool = True, monitor_dir: Path | None = None) -> Iterator[VecEnv]:
    """Give what ``make_env`` builds, and close it afterwards."""
    env = make_env(run, training=training, monitor_dir=monitor_dir)
    try:
        yield env
    finally:
        close_env(env)


def default_policy(env: VecEnv) -> str:
    """Return the name of the policy that suits an env's observations."""
    if isinstance(env.observation_space, gym.spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(env.observation_space) else "MlpPolicy"


def make_model(config: RunConfig | ResolvedRun, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
    """Build a config's untrained model.

    :param config: From ``resolve_config``
    :param env: From ``make_env``
    :param kwargs: Constructor keywords that do not change what is learned: ``verbose`` and ``tensorboard_log``
    """
    run = resolve_run(config)
    arguments: dict[str, Any] = run.arguments | ({"normalize_observations": True} if run.policy_normalizes else {})
    with blame(run.config.origin):
        policy = run.policy or policy_class(default_policy(env), run.algorithm)
        check_keywords(arguments.get("policy_kwargs") or (), policy)
        model = run.algorithm(policy, env, seed=run.config.seed, device=run.config.device, **arguments, **kwargs)
    configure_normalization(run, model)
    return model


def make_callbacks(config: RunConfig | ResolvedRun) -> list[BaseCallback]:
    """Build the callbacks that a config lists."""
    run = resolve_run(config)
    with blame(f"{run.config.origin}: callback"):
        return [callback() for callback in deepcopy(run.callbacks)]

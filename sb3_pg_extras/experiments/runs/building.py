"""From a resolved run to the env, the model and the callbacks that it describes."""

import logging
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
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from sb3_pg_extras.collection.envs import GuardedResets, needs_lockstep
from sb3_pg_extras.experiments.config.hyperparams import policy_class
from sb3_pg_extras.experiments.config.names import check_keywords
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.runs.normalization import add_vec_normalize, configure_normalization
from sb3_pg_extras.experiments.runs.vector_envs import (
    LoggedVectorEnv,
    RecordAtReset,
    make_native,
    make_separate,
    refuse_reset_steps,
)
from sb3_pg_extras.experiments.runs.worker_envs import LoggedWorkers
from sb3_pg_extras.experiments.sb3_internals import LogEpisodeEnds, close_env, normalizers
from sb3_pg_extras.experiments.storage.episodes import EpisodeFile
from sb3_pg_extras.global_random import own_random_numbers
from sb3_pg_extras.optional import require

logger = logging.getLogger(__name__)


def _wrap(env: Any, wrappers: Sequence[Callable[..., Any]]) -> Any:
    """Apply wrappers in order, and close the env if one of them fails."""
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for wrapper in wrappers:
            env = wrapper(env)
        on_failure.pop_all()
    return env


def _seeded(makers: Sequence[Callable[[], gym.Env]], seed: int) -> list[Callable[[], gym.Env]]:
    """For envs that get a process each: seed its global generators, which SB3 and Gymnasium leave unseeded."""

    def make(rank: int) -> gym.Env:
        set_random_seed(seed + rank)
        return makers[rank]()

    return [partial(make, rank) for rank in range(len(makers))]


def _single_env_parts(run: ResolvedRun) -> tuple[Callable[[], gym.Env], dict[str, Any], list[Any]]:
    """Return the function that makes one bare env, the keywords of its ``Monitor``, and its wrappers."""
    # An env or a wrapper may edit the lists and dictionaries that it is given, so it gets copies.
    settings, wrappers = deepcopy(run.config.hyperparams), deepcopy(run.env_wrappers)
    if settings.get("env_kwargs") and run.env_creator is not None:
        check_keywords(settings["env_kwargs"], run.env_creator, also=("max_episode_steps", "disable_env_checker"))
    # Yaml has lists, and Monitor needs tuples.
    given = settings.get("monitor_kwargs", {})
    monitor_kwargs = {key: tuple(value) if type(value) is list else value for key, value in given.items()}
    return partial(gym.make, run.env_spec, **settings.get("env_kwargs", {})), monitor_kwargs, wrappers


def _make_sb3_envs(run: ResolvedRun, training: bool, monitor_dir: Path | None, vec_env_cls: Any) -> Any:
    """Return separate envs in a ``VecEnv``, each with a ``Monitor``."""
    config, (make_one, monitor_kwargs, wrappers) = run.config, _single_env_parts(run)
    guard: list[Any] = [GuardedResets] if training and config.vec_env == "subproc" else []
    make: Callable[..., VecEnv] = partial(
        make_vec_env,
        make_one,
        seed=config.seed,
        wrapper_class=partial(_wrap, wrappers=[*wrappers, *guard, LogEpisodeEnds] if wrappers else guard),
        # An evaluation may stop in the middle of an episode, and the next one has to reset the env from there.
        monitor_kwargs=monitor_kwargs | ({} if training else {"allow_early_resets": True}),
    )
    if not training:
        return make()
    if config.vec_env == "subproc":
        # If making the env fails in a worker, we see only a broken pipe. Make one here first to get the real error.
        make().close()
    folder = None if monitor_dir is None else str(monitor_dir)
    return make(n_envs=config.hyperparams.get("n_envs", 1), monitor_dir=folder, vec_env_cls=vec_env_cls)


def _make_gymnasium_envs(run: ResolvedRun) -> LoggedVectorEnv:
    """Return separate envs in one of Gymnasium's vector envs."""
    config, (make_one, monitor_kwargs, wrappers) = run.config, _single_env_parts(run)
    layers: list[Any] = [GuardedResets]
    # The adapter adds up the rewards of all envs at once. But it sees only what the wrappers make of the rewards and
    # the endings, so an env with wrappers gets a Monitor below them.
    if wrappers or monitor_kwargs:
        layers = [partial(Monitor, **monitor_kwargs), *wrappers, GuardedResets, LogEpisodeEnds, RecordAtReset]
    makers = [lambda: _wrap(make_one(), layers)] * config.hyperparams.get("n_envs", 1)
    return make_separate(run, _seeded(makers, config.seed) if config.vec_env == "async" else makers)


def _make_base_envs(
    run: ResolvedRun, training: bool, monitor_dir: Path | None, workers: int | None, scheduler: str | None
) -> VecEnv:
    config, seed = run.config, run.config.seed
    env: LoggedVectorEnv | LoggedWorkers
    if config.is_native:
        env = make_native(run, training)
    elif not training or config.vec_env == "dummy":
        return _make_sb3_envs(run, training, monitor_dir, DummyVecEnv)
    elif config.vec_env == "subproc":
        return _make_sb3_envs(run, training, monitor_dir, lambda makers: SubprocVecEnv(_seeded(makers, seed)))
    elif config.vec_env == "workers":
        env = _make_sb3_envs(run, training, None, lambda makers: LoggedWorkers(makers, seed, workers, scheduler))
    else:
        env = _make_gymnasium_envs(run)
    env.seed(seed)
    if training and monitor_dir is not None:
        env.file = EpisodeFile(Path(monitor_dir), config)
    return env


def _check_workers(config: RunConfig, workers: int | None, scheduler: str | None) -> None:
    if (workers is not None or scheduler is not None) and config.vec_env != "workers":
        remedy = 'leave out --vec-env, or in Python give vec_env="workers"'
        raise ValueError(f"--workers and --scheduler do not go with --vec-env {config.vec_env}; {remedy}")
    check_scheduler(scheduler)


def check_scheduler(scheduler: str | None) -> None:
    """Refuse a scheduler that is not an address, or that is given when Dask is not installed."""
    if scheduler is not None:
        expect("scheduler", scheduler, str, "give its address, such as tcp://HOST:8786")
        require("distributed")


def make_env(
    config: RunConfig | ResolvedRun,
    *,
    training: bool = True,
    monitor_dir: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> VecEnv:
    """Build a config's env, with the wrappers in the zoo's order. A training env seeds the global random generators.

    :param config: From ``resolve_config``
    :param training: False gives one env in this process, with raw rewards and frozen statistics
    :param monitor_dir: Where to log the training episodes, if anywhere
    :param workers: With ``vec_env="workers"``, how many. None is one for each core, or each of the scheduler's.
    :param scheduler: With ``vec_env="workers"``, the address of a Dask scheduler. None starts local processes.
    """
    run = resolve_run(config)
    config = run.config
    _check_workers(config, workers, scheduler)
    wrappers: list[Any] = [partial(refuse_reset_steps, run)] if training else []
    wrappers += deepcopy(run.vec_env_wrappers)
    if config.normalize is not None:
        wrappers.append(partial(add_vec_normalize, run))
    if "frame_stack" in config.hyperparams:
        wrappers.append(partial(VecFrameStack, n_stack=config.hyperparams["frame_stack"]))
    # An env may draw from the global generators while it is built, so they are seeded first.
    if training:
        set_random_seed(config.seed)
    with nullcontext() if training else own_random_numbers(config.seed), blame(f"cannot make {config.env}"):
        env = _wrap(_make_base_envs(run, training, monitor_dir, workers, scheduler), wrappers)
    for normalizer in [] if training else normalizers(env):
        normalizer.training = normalizer.norm_reward = False
    if isinstance(env.unwrapped, LoggedWorkers) and needs_lockstep(env):
        cause = f"{type(env).__name__} must see every step, so the workers wait for each other after each one"
        logger.warning("%s; they are quicker without normalize, frame_stack and vec_env_wrapper", cause)
    return env


@contextmanager
def open_env(run: ResolvedRun, **kwargs: Any) -> Iterator[VecEnv]:
    """Give what ``make_env`` builds with these keywords, and close it afterwards."""
    env = make_env(run, **kwargs)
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

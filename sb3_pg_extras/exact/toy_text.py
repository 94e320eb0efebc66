"""Reads Gymnasium's FrozenLake, CliffWalking and Taxi from the table ``P`` that each of them steps by."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecEnv, VecMonitor

#: The transitions are a dense array of S × A × S numbers: 128 MB for a lake of this many states.
MAX_STATES = 2_000

_GAMES = (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)
# These leave the observations, actions and rewards alone.
_HARMLESS_WRAPPERS = (
    gym.Wrapper,
    Monitor,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)


class Tables(NamedTuple):
    """An env as ``TabularMDP`` takes it, and the step at which the env truncates an episode, if it does."""

    transitions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    time_limit: int | None


def read_tables(env: gym.Env | gym.vector.VectorEnv | VecEnv | str) -> Tables:
    """The tables of an env, of the env with an id, or of several envs that are all alike."""
    (game, time_limit), *others = map(_game_and_time_limit, _single_envs(env))
    for other, limit in others:
        is_same = other.P == game.P and np.array_equal(other.initial_state_distrib, game.initial_state_distrib)
        if not is_same or limit != time_limit:
            raise ValueError("The environments have different tables or time limits. Make them all alike.")
    n_states, n_actions = int(game.observation_space.n), int(game.action_space.n)
    if n_states > MAX_STATES:
        raise ValueError(
            f"The environment has {n_states:,} states, over the limit of {MAX_STATES:,}. Use a smaller map."
        )
    transitions, rewards = np.zeros((n_states, n_actions, n_states)), np.zeros((n_states, n_actions))
    for state, action in np.ndindex(n_states, n_actions):
        for probability, following, reward, terminated in game.P[state][action]:
            rewards[state, action] += probability * reward
            # A step that terminates is paid, and leads to no state.
            transitions[state, action, following] += 0.0 if terminated else probability
    return Tables(transitions, rewards, game.initial_state_distrib, time_limit)


def _single_envs(env: Any) -> list[gym.Env]:
    if isinstance(env, str):
        return [gym.make(env)]
    if isinstance(env, gym.Env):
        return [env]
    while type(env) in (VecMonitor, VecCheckNan):
        env = env.venv
    # The algorithms put an adapter around a Gymnasium vector env, which holds it as ``env``.
    inner = vars(env).get("env", env) if isinstance(env, VecEnv) else env
    if not isinstance(inner, DummyVecEnv | gym.vector.SyncVectorEnv):
        raise ValueError(
            f"No transition table can be read through a {type(inner).__name__}. Pass one environment, or several in "
            "a plain DummyVecEnv or SyncVectorEnv."
        )
    return list(inner.envs)


def _game_and_time_limit(env: Any) -> tuple[Any, int | None]:
    """The env inside its wrappers, once it is certain that its table describes what they all do together."""
    game, limits = env.unwrapped, []
    if not _behaves_as(game, _GAMES):
        raise ValueError(
            f"No known table describes the `step` and `reset` of {type(game).__name__}. Use Gymnasium's FrozenLake, "
            "CliffWalking or Taxi, or write a TabularMDP or an LQR and use a TabularEnv or an LQREnv."
        )
    if getattr(game, "fickle_passenger", False):
        raise ValueError("Taxi's table does not describe a fickle passenger. Make it with `fickle_passenger=False`.")
    if env.has_wrapper_attr("action_masks"):
        raise ValueError("The table does not describe `action_masks`. Remove them, or pass `masks` to a TabularMDP.")
    # Importing the RL Zoo replaces Gymnasium's TimeLimit by a subclass with the same limit, so it is looked up now.
    time_limits = tuple(
        cls for cls in wrappers.TimeLimit.__mro__ if cls is not gym.Wrapper and issubclass(cls, gym.Wrapper)
    )
    while env is not game:
        if not _behaves_as(env, _HARMLESS_WRAPPERS + time_limits):
            raise ValueError(f"The table does not describe what {type(env).__name__} does. Remove that wrapper.")
        if isinstance(env, time_limits):
            limits.append(env.get_wrapper_attr("_max_episode_steps"))
        env = env.env
    return game, min(limits, default=None)


def _behaves_as(env: gym.Env, classes: tuple[Any, ...]) -> bool:
    """Whether the env has the ``step`` and ``reset`` of one of these classes, as a subclass that only draws does."""
    methods = [getattr(method, "__func__", None) for method in (env.step, env.reset)]
    return any(methods == [known.step, known.reset] for known in classes)

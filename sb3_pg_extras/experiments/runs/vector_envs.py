"""A run on one of Gymnasium's vector envs: the env's native one, or ``SyncVectorEnv`` or ``AsyncVectorEnv``."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecTransposeImage

from sb3_pg_extras.collection.vector_envs import VectorEnvAdapter, adapter_in
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.names import check_keywords, keywords
from sb3_pg_extras.experiments.config.resolved import ResolvedRun
from sb3_pg_extras.experiments.storage.episodes import EpisodeFile

#: Gymnasium 1.0 has only the next-step mode, and no keyword to choose one.
_SAME_STEP: dict[str, Any] = (
    {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP} if hasattr(gym.vector, "AutoresetMode") else {}
)
#: By default ale-py's vector env clips rewards, and it can end an episode at a lost life. A score counts neither.
_WHOLE_GAMES = {"reward_clipping": False, "episodic_life": False}
#: A native env may keep its seeds in signed 32-bit integers, as ale-py's does, and adds each env's number to them.
_SEED_LIMIT = 2**31 - 2**16
#: These wrappers keep nothing from one step to the next, so a reset step cannot mislead them.
_STATELESS_WRAPPERS = (VecCheckNan, VecTransposeImage)
_GAME_GOES_ON = "game_goes_on"


class LoggedVectorEnv(VectorEnvAdapter):
    """The adapter of a run. To log the episodes, it reads the infos of only those envs in which one has ended."""

    file: EpisodeFile | None = None

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return super().seed(None if seed is None else seed % _SEED_LIMIT)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = super().step_wait()
        records = []
        for env in dones.nonzero()[0].tolist():
            if infos[env].pop(_GAME_GOES_ON, False):
                infos[env].pop("episode", None)
            else:
                records.append((0.0, infos[env]["episode"]))
        if records and self.file is not None:
            self.file.write(records)
        return observations, rewards, dones, infos

    def return_so_far(self) -> float:
        """Return the sum of the rewards in the first env's unfinished episode."""
        return float(self._returns[0])

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()


class RecordAtReset(gym.Wrapper):
    """Repeat an episode's record in the info of the next reset, or say there that only a life was lost.

    ``LogEpisodeEnds`` completes the last step's info during that reset, and ``SyncVectorEnv`` has copied it by then.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._last_info: dict[str, Any] | None = None

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._last_info = result[4] if result[2] or result[3] else None
        return result

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        (observation, info), last, self._last_info = self.env.reset(**kwargs), self._last_info, None
        if last is not None:
            info = info | ({"episode": last["episode"]} if "episode" in last else {_GAME_GOES_ON: True})
        return observation, info


def make_separate(run: ResolvedRun, makers: Sequence[Callable[[], gym.Env]]) -> LoggedVectorEnv:
    """Return a vector env of separate envs. It resets each within the step that ends its episode, as SB3 expects."""
    cls = gym.vector.AsyncVectorEnv if run.config.vec_env == "async" else gym.vector.SyncVectorEnv
    env = cls(makers, **_SAME_STEP)
    env.spec = run.env_spec
    return LoggedVectorEnv(env)


def make_native(run: ResolvedRun, training: bool) -> LoggedVectorEnv:
    """Return the env's own vector env, in the same-step mode if it has a keyword for that."""
    settings = deepcopy(run.config.hyperparams)
    for key in ("env_wrapper", "monitor_kwargs"):
        if key in settings:
            cause = f"{key} needs separate envs, and a native vector env has none"
            raise ValueError(f"{cause}; use --vec-env sync or async, or remove it with --hyperparams {key}:null")
    given, taken = settings.get("env_kwargs", {}), keywords(run.env_creator) or ()
    check_keywords(given, run.env_creator)
    if "num_envs" in given:
        raise ValueError("num_envs is not for env_kwargs; set the config's n_envs instead")
    kwargs = {key: value for key, value in _SAME_STEP.items() if key in taken} | given
    if not training:
        kwargs |= {key: value for key, value in _WHOLE_GAMES.items() if key in taken}
    env = gym.make_vec(run.env_spec, settings.get("n_envs", 1) if training else 1, "vector_entry_point", **kwargs)
    if given.get("render_mode") == "human" and "human" not in env.metadata.get("render_modes", ()):
        env.close()
        raise ValueError("its native vector env opens no window; to watch a single env, add --vec-env dummy")
    return LoggedVectorEnv(env)


def has_reset_steps(env: VecEnv) -> bool:
    """Return whether each env spends the step after an episode on its reset, ignoring the action."""
    return (adapter := adapter_in(env)) is not None and adapter.mode == "NextStep"


def refuse_reset_steps(run: ResolvedRun, env: VecEnv) -> VecEnv:
    """Return a training env as it is, unless it has reset steps that something in the run would take for real ones."""
    config, is_ours = run.config, issubclass(run.algorithm, PolicyGradient)
    misled = [] if is_ours else [config.algo]
    misled += [each.func.__name__ for each in run.vec_env_wrappers if each.func not in _STATELESS_WRAPPERS]
    if config.normalize is not None and config.needs_normalized_env:
        misled.append("the saved model's VecNormalize")
    if "frame_stack" in config.hyperparams:
        misled.append("frame_stack")
    if misled and has_reset_steps(env):
        remedy = "use --vec-env sync or dummy" if _SAME_STEP else "use --vec-env dummy, or sync with Gymnasium 1.1"
        raise ValueError(f"this vector env spends a step on each reset, which {misled[0]} would take as real; {remedy}")
    return env

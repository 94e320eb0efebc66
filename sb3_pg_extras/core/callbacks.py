"""What SB3's callbacks see of a rollout."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, ProgressBarCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.collection.buffer import BufferRecord
from sb3_pg_extras.collection.collector import EnvPosition
from sb3_pg_extras.collection.envs import mask_reader
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.masks import masked_distribution
from sb3_pg_extras.policies.spaces import Observations

#: The locals that are computed only when a callback reads them. A pass through torch costs more than most envs' step.
ON_DEMAND = ("obs_tensor", "values", "log_probs")


class StepLocals(dict[str, Any]):
    """A dict that fills in :data:`ON_DEMAND` from ``compute`` when one is looked up, or when it is listed."""

    compute: Callable[[], dict[str, Any]] | None = None
    filled = False

    def forget(self) -> None:
        """Drop what was computed for an earlier step."""
        self.filled = False
        for name in ON_DEMAND:
            self.pop(name, None)

    def _fill(self) -> dict[str, Any]:
        if self.compute is not None and not self.filled:
            for name, value in self.compute().items():
                self.setdefault(name, value)
            self.filled = True
        return dict(super().items())

    def __missing__(self, name: str) -> Any:
        if name not in ON_DEMAND:
            raise KeyError(name)
        return self._fill()[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (name in ON_DEMAND and self.compute is not None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fill())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return self._fill().keys()

    def values(self) -> Any:
        return self._fill().values()

    def items(self) -> Any:
        return self._fill().items()

    def copy(self) -> dict[str, Any]:
        return self._fill()


class RootCallback(CallbackList):
    """Holds the user's callback, and replaces the dict of locals that SB3 hands down with a :class:`StepLocals`."""

    #: True if the user gave no callback, so that there is nobody to tell of each step.
    is_empty = False

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        super().on_training_start(StepLocals(locals_), globals_)
        # From here on the user's callback is called directly, which saves two calls a step.
        vars(self).update(on_step=self.callbacks[0].on_step, update_locals=self.callbacks[0].update_locals)


class StepProgressBar(ProgressBarCallback):
    """SB3's bar adds the number of envs at each step, which is too many when some are waiting or resetting."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self.first_step = self.model.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self.first_step - self.pbar.n)
        return True


class CallbackListener:
    """Passes a rollout on to a callback, and keeps the model's counters as SB3's own loop would meanwhile."""

    def __init__(self, model: Method, callback: BaseCallback, position: EnvPosition) -> None:
        self.model, self.callback, self.position = model, callback, position
        self.hears_steps = not getattr(callback, "is_empty", False)
        self.first_step, self.n_steps = position.n_steps, 0
        self.latest: tuple = ()
        self.locals = callback.locals if isinstance(callback.locals, StepLocals) else None
        if self.locals is not None:
            self.locals.forget()
            self.locals.compute = self._on_demand

    def on_step(self, observations: Observations, mask_logits: Array | None, step: dict[str, Any]) -> bool:
        model, self.latest = self.model, (observations, step["actions"], mask_logits, step.get("policy_states"))
        model.num_timesteps, model._last_obs, step["n_steps"] = self.position.n_steps, observations, self.n_steps
        self.n_steps += 1
        if self.locals is None:
            step.update(self._on_demand())
        elif self.locals.filled:
            self.locals.forget()
        self.callback.update_locals(step)
        proceed = self.callback.on_step()
        model._last_episode_starts = step["dones"].copy()
        return proceed

    def on_episodes(self, infos: list[dict[str, Any]]) -> None:
        self.model._update_info_buffer(infos, np.ones(len(infos), dtype=bool))
        self.model._live.episodes.add(self.position.n_steps, infos)

    def on_rollout_end(self, record: BufferRecord) -> None:
        """Leave in the locals what SB3's loop does at the end: the arguments of the buffer's advantage computation."""
        if record.plan.n_steps is None:
            n_taken = self.position.n_steps - self.first_step
            self.model.logger.record("rollout/dropped_steps", 1 - len(record.rewards) / n_taken)
        if self.locals is not None:
            self.locals.forget()
        values = th.tensor(record.last_values[:, None], device=self.model.device)
        self.callback.update_locals(
            {"values": values, "dones": record.dones, "n_steps": self.n_steps or record.plan.n_steps}
        )
        self.callback.on_rollout_end()

    @th.no_grad()
    def _on_demand(self) -> dict[str, Any]:
        if not self.latest:
            return {}
        (observations, actions, mask_logits, states), policy = self.latest, self.model.policy
        obs_tensor = obs_as_tensor(observations, policy.device)
        shape = (-1,) if isinstance(policy.action_space, spaces.Discrete) else (len(actions), -1)
        taken = th.as_tensor(actions, device=policy.device).reshape(shape)
        if states is None:
            distribution = masked_distribution(policy, obs_tensor, mask_logits)
        else:
            distribution, _ = policy.distribution_step(obs_tensor, states, mask_logits)
        log_probs = distribution.log_prob(taken)
        return {"obs_tensor": obs_tensor, "values": policy.values_at(obs_tensor, states), "log_probs": log_probs}


class _MaskedPredictions:
    """The model as an ``EvalCallback`` sees it: ``predict`` gets the evaluation env's masks unless it is given some."""

    def __init__(self, model: Any, read_masks: Callable[[], Any]) -> None:
        self._model, self._read_masks = model, read_masks

    def predict(self, *args: Any, action_masks: Array | None = None, **kwargs: Any) -> Any:
        masks = self._read_masks() if action_masks is None else action_masks
        return self._model.predict(*args, action_masks=masks, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_model"), name)


def give_masks_to_evaluations(callback: BaseCallback, training_env: VecEnv) -> None:
    """Make each ``EvalCallback`` in a tree of callbacks obey its env's action masks, which SB3's own does not."""
    if isinstance(callback, EvalCallback):
        if (read_masks := mask_reader(callback.eval_env)) is not None:
            callback.model = _MaskedPredictions(callback.model, read_masks)  # type: ignore[assignment]
        elif mask_reader(training_env) is not None:
            raise ValueError(
                f"The training env has action masks and the env of {type(callback).__name__} has none, so it would "
                "score forbidden actions: wrap both envs alike"
            )
    for child in [*getattr(callback, "callbacks", []), getattr(callback, "callback", None)]:
        if isinstance(child, BaseCallback):
            give_masks_to_evaluations(child, training_env)

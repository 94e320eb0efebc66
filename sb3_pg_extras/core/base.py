"""The base class of every algorithm: collect, estimate, step."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_pg_extras.actors import blas_threads, make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.collector import Collector, EnvPosition
from sb3_pg_extras.collection.envs import try_to_seed
from sb3_pg_extras.collection.plans import CollectionPlan, draw_seed
from sb3_pg_extras.collection.rollouts import Rollout, concatenate
from sb3_pg_extras.collection.sb3_internals import drop_unread_replies
from sb3_pg_extras.collection.vec_normalize import frozen_statistics, read_statistics, write_statistics
from sb3_pg_extras.core.batch import Batch, Stored, read_batch, store
from sb3_pg_extras.core.callbacks import CallbackListener, RootCallback, give_masks_to_evaluations
from sb3_pg_extras.core.saving import SavedModel
from sb3_pg_extras.core.steps import Step, adam_rate, optimizer_step
from sb3_pg_extras.core.transaction import all_or_nothing, restore_attributes
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies import statistics
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import is_finite

# Where the env stands, and what was last collected from it.
_ENV_POSITION = ("_last_obs", "_last_episode_starts", "_episode_ages", "_env_seed", "_is_seeded", "_stored")


class PolicyGradient(SavedModel):
    """A method says what to collect (``waves``), which way is uphill (``estimate``) and how far to go (``step``).

    Every algorithm takes these arguments. Those that SB3 has mean what they mean there.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, ``"LinearPolicy"``, or a subclass of
        ``ActorCriticPolicy``
    :param env: an env, a ``VecEnv`` or a Gymnasium id. If it has ``action_masks()``, they are obeyed.
    :param gamma: the discount
    :param normalize_observations: whether the policy carries running statistics of its non-image Box observations.
        ``"auto"`` says yes, unless a features extractor or a policy subclass of yours reads them. What the env's
        ``VecNormalize`` already normalises is left alone.
    :param action_center: for Box actions, the action at a network output of 0: one number, or one for each action.
        None takes the middle of the bounds.
    :param action_scale: how far the action moves when that output moves by 1. None takes half the range of the bounds.
    :param use_sde: state-dependent exploration, for the fixed-length methods only
    :param sde_sample_freq: the steps between draws of its noise; -1 draws once a rollout
    :param rollout_buffer_class: the buffer that each update reads
    :param rollout_buffer_kwargs: its extra arguments
    :param stats_window_size: the episodes that the logged means cover
    :param tensorboard_log: a folder for TensorBoard
    :param policy_kwargs: the policy's arguments
    :param verbose: 1 prints the log
    :param seed: for the model's own random stream, the env and the initial weights
    :param device: with ``"auto"``, a small dense policy stays on the CPU
    """

    #: Whether ``estimate`` returns a natural gradient.
    natural: ClassVar[bool] = False
    #: Whether the estimate is built from the scores of the policy's own random actions.
    uses_scores: ClassVar[bool] = True
    #: Whether the method fits the policy's value network.
    has_critic: ClassVar[bool] = False
    #: Whether training takes the likeliest action. The log standard deviations are then left alone.
    deterministic = False
    #: Whether step t's score carries the factor γ^t, as the gradient of the discounted return needs.
    discount_scores = True
    #: Whether the optimiser gets the direction at unit length.
    normalize_gradient = True

    _stored: Stored | None = None
    _collecting = False
    _last_statistics = None
    _collector: Collector | None = None
    # The seed that the envs' next whole episodes start from, if they have one.
    _env_seed: int | None = None
    _is_seeded = False
    #: Whether the plans give the envs a seed for each episode.
    common_random_numbers = False

    @abstractmethod
    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        """What to collect for one batch: usually one plan."""

    @abstractmethod
    def estimate(self, batch: Batch) -> Array:
        """The ascent direction, as a flat vector over the actor's weights, in the reward's own units."""

    def step(self, batch: Batch, direction: Array) -> Step:
        """Move along a finite direction; by default, with ``policy.optimizer``."""
        return optimizer_step(batch.actor, direction, self.normalize_gradient)

    def default_learning_rate(self) -> float | None:
        return adam_rate(make_actor(self.policy))

    def fit_critic(self, batch: Batch) -> dict[str, float]:
        """Fit the critic, if the method has one, and return what to log."""
        return {}

    def learn(
        self,
        total_timesteps: int = 100_000,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. After an exception or Ctrl-C the model holds its last complete update, and can go on."""
        grad_enabled, given_policy = th.is_grad_enabled(), self.policy
        self._ready_env()
        try:
            name = tb_log_name or type(self).__name__
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        except BaseException as error:
            self._roll_back()
            self._n_failures += isinstance(error, Exception)
            th.set_grad_enabled(grad_enabled)  # Ctrl-C can land on the way out of a ``no_grad`` block.
            raise
        finally:
            if _uncompiled(given_policy) is self.policy:
                self.policy = given_policy

    def estimate_gradient(self) -> dict[str, Array]:
        """Collect one fresh batch and return the method's ascent direction, before any step rule.

        It changes no weight, statistic or counter, and not the random stream that training uses.

        :return: an array for each of the actor's entries in ``policy.named_parameters()``
        """
        given_policy, env = self.policy, self._ready_env()
        attributes = vars(self) | {"policy": given_policy, "_collector": self._own_collector()}
        if self._collecting:
            raise RuntimeError("estimate_gradient() would cut into this rollout: call it from on_rollout_start")
        try:
            with frozen_statistics(env):
                self._collect(self._position(), None, self.rollout_buffer, self._probe_stream)
            batch = self._batch()
            return batch.actor.named(self.estimate(batch))
        except BaseException:
            self._last_obs = None
            raise
        finally:
            restore_attributes(self, attributes | {name: getattr(self, name) for name in _ENV_POSITION})

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the buffer with one batch, of the size that the method's own arguments give."""
        callback.update_locals({"env": env, "rollout_buffer": rollout_buffer, "n_rollout_steps": n_rollout_steps})
        # Schedules are read before the batch and not after it, so that the last update is not made at zero.
        super()._update_current_progress_remaining(self.num_timesteps if self._n_updates else 0, self._total_timesteps)
        if not self._rollout(env, callback, rollout_buffer):
            return False
        if self._awaits_statistics() and not statistics.ignores_observations(self.policy):
            # The first statistics change what such a policy does, so it cannot learn from their batch.
            with all_or_nothing(self):
                statistics.set_first_statistics(self.policy, self._batch().observations)
                self._last_complete = None
            return self._rollout(env, callback, rollout_buffer)
        return True

    def train(self) -> None:
        """One update from the rollout buffer."""
        with all_or_nothing(self), blas_threads(self.policy):
            batch, is_first = self._batch(), self._awaits_statistics()
            if is_first:
                statistics.set_first_statistics(self.policy, batch.observations)
                batch = replace(batch, actor=make_actor(self.policy))
            if self.learning_rate is not None:
                self._update_learning_rate(self.policy.optimizer)
            direction = self.estimate(batch) if self._can_learn_from(batch) else np.zeros(batch.actor.n_weights)
            if np.shape(direction) != (batch.actor.n_weights,):
                raise ValueError(f"estimate() must return {batch.actor.n_weights} numbers, not {np.shape(direction)}")
            logs = {"gradient_norm": float(np.linalg.norm(direction))}
            if self.uses_scores:
                logs["entropy_loss"] = -float(batch.scores.entropy().mean())
            step = self.step(batch, direction if np.isfinite(logs["gradient_norm"]) else np.zeros_like(direction))
            logs |= step.logs | self.fit_critic(batch) | {"skipped_update": float(not step.moved)}
            if step.moved and self._moves_statistics() and not is_first:
                self._update_statistics(batch, logs)
            self._n_updates += 1
            self._last_complete, self._n_failures = None, 0
        self._log(logs)

    def _awaits_statistics(self) -> bool:
        return bool(self.normalize_observations) and statistics.awaits_statistics(self.policy)

    def _update_statistics(self, batch: Batch, logs: dict[str, float]) -> None:
        """If the step had a trust region, what the statistics change must fit into it too, and is logged with it."""

        def is_in_trust_region() -> bool:
            now = make_actor(self.policy).at(batch.observations, batch.actions, batch.offsets)
            kl = float(batch.scores.kl_to(now).mean())
            if kl <= logs["target_kl"]:
                logs["kl_divergence_loss"] = kl
            return kl <= logs["target_kl"]

        statistics.update_statistics(
            self.policy, batch.observations, is_in_trust_region if "target_kl" in logs else None
        )

    def _log(self, logs: dict[str, float]) -> None:
        if hasattr(self.policy, "log_std") and not self.deterministic:
            logs["std"] = self.policy.log_std.exp().mean().item()
        for name, value in logs.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _moves_statistics(self) -> bool:
        return bool(self.normalize_observations)

    def _can_learn_from(self, batch: Batch) -> bool:
        """False once a Gaussian's noise is lost in the rounding of its mean, which leaves the scores meaningless."""
        log_std = getattr(self.policy, "log_std", None)
        if log_std is None or self.use_sde or not self.uses_scores:
            return True
        if self.policy.scaler is not None:
            log_std = log_std - self.policy.scaler.scale.abs().log()
        return bool(log_std.min() > np.log(8 * np.finfo(self.policy.numpy_dtype).eps))

    def _rollout(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer) -> bool:
        """One rollout as callbacks see it."""
        wrapper = self.get_vec_normalize_env()
        self._last_statistics = None if wrapper is None else read_statistics(wrapper)
        self._last_complete = {"num_timesteps": self.num_timesteps, "_n_rollouts": self._n_rollouts}
        buffer.reset()
        callback.on_rollout_start()
        self._collecting, position = True, self._position()
        listener = CallbackListener(self, callback, position)
        rollout = self._collect(position, listener, buffer, self._stream("actions"))
        if rollout is None:
            self._collecting, self._last_complete = False, None
            return False
        self._n_rollouts += 1
        if not self.bootstraps:
            self.logger.record("rollout/dropped_steps", 1 - len(rollout.times) / (listener.n_steps * env.num_envs))
        assert self._stored is not None
        listener.on_rollout_end(self._stored.last_values, self._stored.dones)
        self._collecting = False
        return True

    def _position(self) -> EnvPosition:
        if self._last_obs is None:
            return EnvPosition(None, np.zeros(self.n_envs, dtype=int), self.num_timesteps)
        ages = np.where(self._last_episode_starts, 0, self._episode_ages)  # type: ignore[arg-type]
        return EnvPosition(self._last_obs, ages, self.num_timesteps, self._env_seed, self._is_seeded)

    def _move_to(self, position: EnvPosition) -> None:
        self._last_obs, self._env_seed, self.num_timesteps = position.observations, position.seed, position.n_steps
        self._episode_ages, self._last_episode_starts = position.ages, position.ages == 0
        self._is_seeded = position.is_seeded

    def _own_collector(self) -> Collector:
        assert self.env is not None
        if self._collector is None or self._collector.env is not self.env:
            self._collector = Collector(self.env)
        return self._collector

    def _collect(
        self, position: EnvPosition, listener: CallbackListener | None, buffer: RolloutBuffer, rng: np.random.Generator
    ) -> Rollout | None:
        self.policy.set_training_mode(False)
        actor, collector, parts = make_actor(self.policy), self._own_collector(), []
        for plan in self.waves(actor, rng):
            part = collector.collect(plan, actor, position, listener)
            self._move_to(position)
            if part is None:
                return None
            parts.append(part)
        rollout = concatenate(parts)
        self.policy.needs_masks = rollout.mask_logits is not None
        buffer.gamma, buffer.gae_lambda = self.gamma, self.gae_lambda
        with blas_threads(self.policy):
            self._stored = store(buffer, rollout, self.n_envs if self.bootstraps else 1, actor, self.has_critic)
        return rollout

    def _batch(self) -> Batch:
        if self._stored is None:
            raise RuntimeError("There is no batch to learn from: call learn(), or collect_rollouts() first")
        return read_batch(self.rollout_buffer, self._stored, make_actor(self.policy))

    def _roll_back(self) -> None:
        """Forget a rollout that was broken off. The env may be anywhere, so the next one resets it."""
        wrapper = self.get_vec_normalize_env()
        if self._last_complete is not None:
            vars(self).update(self._last_complete)
            if wrapper is not None and self._last_statistics is not None:
                write_statistics(wrapper, self._last_statistics)
        self._last_complete, self._last_obs, self._collecting = None, None, False

    def _ready_env(self) -> VecEnv:
        if self.env is None:
            raise ValueError("This model has no env: load it with env=..., or call set_env")
        self.policy = _uncompiled(self.policy)
        if not isinstance(self.policy, Policy):
            raise ValueError("model.policy was replaced by another library's: use warm_start, or load_state_dict")
        self._reclaim_statistics()
        if self._last_obs is None:
            drop_unread_replies(self.env)
        return self.env

    def _setup_model(self) -> None:
        super()._setup_model()
        if self._last_obs is None:
            self._episode_ages = 0

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> tuple[int, BaseCallback]:
        """SB3 resets the env here, and a NaN from that must not stay in ``VecNormalize``'s statistics."""
        if reset_num_timesteps or self._last_obs is None:
            self._env_seed = draw_seed(self._stream("env")) if self.common_random_numbers else None
            if self._n_rollouts and not reset_num_timesteps:
                self._own_collector().reset(position := self._position(), self._env_seed)
                self._move_to(position)
            elif self._env_seed is not None:
                try_to_seed(self._own_collector().env, self._env_seed)
                self._is_seeded = True
        wrapper = self.get_vec_normalize_env()
        before = None if wrapper is None else read_statistics(wrapper)
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        if wrapper is not None and before is not None and not is_finite(self._last_obs):
            write_statistics(wrapper, before)
        return setup

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        root = RootCallback([super()._init_callback(callback, progress_bar)])
        root.model, root.is_empty = self, callback is None and not progress_bar
        give_masks_to_evaluations(root, self._own_collector().env)
        return root

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """SB3 calls this after a rollout; :meth:`collect_rollouts` has already set the progress."""

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_stored",
            "_collecting",
            "_last_statistics",
            "_collector",
            "_env_seed",
            "_is_seeded",
        ]


def _uncompiled(policy: Any) -> Any:
    """``torch.compile`` wraps a policy to speed up its ``forward``, which these algorithms never call."""
    return getattr(policy, "_orig_mod", policy)

"""The base class of every algorithm: what a user calls, and what SB3 calls in turn."""

import copy
import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_pg_extras.actors.predictor import Predictor
from sb3_pg_extras.collection.plans import draw_seed
from sb3_pg_extras.collection.vec_normalize import restore_statistics
from sb3_pg_extras.collection.vector_envs import as_vec_env
from sb3_pg_extras.core import annotations, arguments, building, collecting, envs, saved_state, statistics
from sb3_pg_extras.core.annotations import ActionCenter, ActionScale, Count, Period, Rate, Seed, Share
from sb3_pg_extras.core.arguments import PolicyName
from sb3_pg_extras.core.callbacks import RootCallback, StepProgressBar, give_masks_to_evaluations
from sb3_pg_extras.core.curves import LearningCurve
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.schedules import value_at
from sb3_pg_extras.core.state import LiveParts, TrainingState, all_or_nothing, restore_attributes
from sb3_pg_extras.core.update import update
from sb3_pg_extras.export import checked_module, write_export
from sb3_pg_extras.maths import Array
from sb3_pg_extras.persistence import loading, saving
from sb3_pg_extras.persistence.archive import Archive, Source
from sb3_pg_extras.policies import POLICIES
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.building import check_policy
from sb3_pg_extras.policies.spaces import Observations, check_supported, is_finite
from sb3_pg_extras.policies.statistics import ignores_observations
from sb3_pg_extras.policies.structure import uncompiled

# After so many calls of ``predict`` in a row with no state, the user of a policy with memory is warned.
_STATELESS_CALLS = 20


class PolicyGradient(Method):
    """A method says what to collect (``waves``), which way is uphill (``estimate``) and how far to go (``step``).

    A subclass sets its own arguments as attributes, and then calls this constructor, which checks them all.
    Every algorithm takes the arguments below. Those that SB3 has mean what they mean there.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, ``"LinearPolicy"``,
        ``"ControllerPolicy"``, one with memory such as ``"MlpLstmPolicy"``, or a subclass of ``ActorCriticPolicy``
    :param env: an env, a ``VecEnv``, a Gymnasium vector env or an id. If it has ``action_masks()``, they are obeyed.
    :param gamma: the discount
    :param normalize_observations: whether the policy carries running statistics of its non-image Box observations.
        ``"auto"`` says yes, unless a features extractor or a policy subclass of yours reads them. What the env's
        ``VecNormalize`` already normalises is left alone.
    :param action_center: for Box actions, the action at a network output of 0: one number, or one for each action.
        None takes the middle of the bounds.
    :param action_scale: how far the action moves when that output moves by 1. None takes half the range of the bounds.
        For a controller or a gain, it only sets the size of the exploration.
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

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict(POLICIES)

    # ---- Building ----

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None,
        gamma: Share,
        *,
        normalize_observations: bool | Literal["auto"] = "auto",
        action_center: ActionCenter | None = None,
        action_scale: ActionScale | None = None,
        use_sde: bool = False,
        sde_sample_freq: Period = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        stats_window_size: Count = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: Seed | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: Any,
    ) -> None:
        arguments.refuse_unknown(type(self).__name__, unknown, self.argument_names() - unknown.keys())
        check_policy(policy, self.policy_aliases)
        if env is not None:
            env = as_vec_env(envs.from_id(env, verbose))
            check_supported(env.observation_space, env.action_space)
        self.normalize_observations = normalize_observations
        self.action_center, self.action_scale = action_center, action_scale
        self._live = LiveParts(chooses_device=device == "auto")
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,  # type: ignore[arg-type]
            n_steps=self.n_steps,
            gamma=gamma,
            gae_lambda=self.gae_lambda,
            ent_coef=self.ent_coef,
            vf_coef=0.0,
            max_grad_norm=math.inf,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    @classmethod
    def argument_annotations(cls) -> dict[str, Any]:
        """Every keyword that the constructor takes, with the annotation that says what it may be."""
        own = arguments.constructor_arguments(base for base in cls.__mro__ if issubclass(base, PolicyGradient))
        # A user's subclass may repeat one of our arguments without our annotation, which then still holds.
        ours = arguments.constructor_arguments(saving.package_classes(cls))
        return {name: note if annotations.has_rule(note) else ours.get(name, Any) for name, note in own.items()}

    @classmethod
    def argument_names(cls) -> set[str]:
        """Every keyword that the constructor takes."""
        return set(cls.argument_annotations())

    def check_arguments(self) -> None:
        """Raise a ValueError for a senseless value. It runs after ``load`` too; extend it to check combinations."""
        for name, annotation in self.argument_annotations().items():
            if (attribute := arguments.attribute_of(name)) in vars(self):
                setattr(self, attribute, annotations.checked(name, getattr(self, attribute), annotation))
        if self.use_sde and not self.bootstraps:
            raise ValueError(f"{type(self).__name__} does not take use_sde: it needs independent noise at each step")

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = self._learning_rate_at

    def _learning_rate_at(self, progress_remaining: float) -> float:
        return value_at("learning_rate", self.learning_rate, progress_remaining)

    def _setup_model(self) -> None:
        """Build the policy and the buffer. After a ``load``, the zip's entries are the model's attributes by now."""
        building.choose_sizes(self)
        self.check_arguments()
        saved_state.take_up_entries(self)
        self.set_random_seed(self.seed)
        building.add_policy(self)
        self.policy.needs_masks = vars(self).pop("needs_masks", False)
        envs.refuse_other_units(self, self.env)
        envs.note_env(self)
        if self.learning_rate is None:
            self.learning_rate = self.default_learning_rate()
        self._setup_lr_schedule()
        building.add_buffer(self)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the model's own random numbers, the env, and, as SB3 does, the global generators."""
        super().set_random_seed(seed)
        state = vars(self).get("training_state") or TrainingState(int(np.random.randint(2**31)) if seed is None else 0)
        if seed is not None:
            self.seed, state = int(seed), replace(state, root_seed=int(seed))
            if self.env is not None and state.n_rollouts:
                # A resumed run should not meet the first run's start states again.
                self.env.seed(draw_seed(state.random_stream("env")))
        self.training_state, self._live.probe_stream = state, state.random_stream("probe")

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return Method._wrap_env(as_vec_env(env), verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. A model that was trained under ``VecNormalize`` brings its statistics along."""
        env = envs.with_own_statistics(self, self._wrap_env(env, self.verbose))
        envs.refuse_other_units(self, env)
        super().set_env(env, force_reset)
        envs.note_env(self)

    # ---- Acting and training ----

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """As in SB3. ``action_masks``, as in sb3-contrib, is true for each action that may be taken."""
        if self._live.may_get_raw_observations:
            self._live.may_get_raw_observations = False
            warnings.warn(
                "This model was trained under VecNormalize, so predict() needs normalised observations, such as those "
                "of load_vec_normalize(path, venv). If yours are, give that env to load() to silence this warning",
                stacklevel=2,
            )
        if isinstance(self.policy, Policy):
            if self.policy.state_size:
                self._note_dropped_state(state is None and episode_start is None)
            if self._live.predictor is None or not self._live.predictor.is_for(self.policy):
                self._live.predictor = Predictor(self.policy)
            if (action := self._live.predictor(observation, deterministic, action_masks)) is not None:
                return action, state
        masks = {} if action_masks is None else {"action_masks": action_masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **masks)

    def _note_dropped_state(self, is_dropped: bool) -> None:
        """Each episode may start with no state. Many such calls in a row come from a loop that throws it away."""
        self._live.n_stateless_calls = self._live.n_stateless_calls + 1 if is_dropped else 0
        if self._live.n_stateless_calls == _STATELESS_CALLS:
            warnings.warn(
                "This policy has a memory, which predict() clears each time that it is given no state. Write "
                "action, state = model.predict(observation, state), or pass episode_start if you mean to start afresh",
                stacklevel=3,
            )

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. After an exception or Ctrl-C the model holds its last complete update, and can go on.

        :param total_timesteps: None takes 100,000, or 5,000 for each env if that is more
        """
        if total_timesteps is None:
            total_timesteps = max(100_000, 5_000 * self.n_envs)
        grad_enabled, given_policy = th.is_grad_enabled(), self.policy
        envs.get_ready(self)
        try:
            name = tb_log_name or type(self).__name__
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        except BaseException as error:
            collecting.roll_back(self, is_failure=isinstance(error, Exception))
            th.set_grad_enabled(grad_enabled)  # Ctrl-C can land on the way out of a ``no_grad`` block.
            raise
        finally:
            self._live.episodes.stop()
            if uncompiled(given_policy) is self.policy:
                self.policy = given_policy

    def learning_curve(self) -> LearningCurve:
        """Every training episode since ``num_timesteps`` was last 0. ``plot_learning_curve(model)`` draws it."""
        return self._live.episodes.curve(self.num_timesteps)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the buffer with one batch, of the size that the method's own arguments give."""
        callback.update_locals({"env": env, "rollout_buffer": rollout_buffer, "n_rollout_steps": n_rollout_steps})
        # SB3 reads its schedules after the rollout. Here it is before, so that the last update is not made at zero.
        super()._update_current_progress_remaining(self.num_timesteps if self._n_updates else 0, self._total_timesteps)
        is_complete = collecting.collect_for_update(self, callback, rollout_buffer)
        if is_complete and statistics.awaits_statistics(self) and not ignores_observations(self.policy):
            # The first statistics change the actions of a policy that already reads its observations, as under gSDE.
            # It cannot learn from the batch that gave them, so another is collected.
            with all_or_nothing(self):
                statistics.take_first_statistics(self)
            return collecting.collect_for_update(self, callback, rollout_buffer)
        return is_complete

    def train(self) -> None:
        """One update from the rollout buffer: estimate a direction, step along it, and fit the critic."""
        update(self)

    def estimate_gradient(self) -> dict[str, Array]:
        """Collect one fresh batch and return the method's ascent direction, before any step rule.

        It changes no weight, statistic or counter, and not the random numbers that training uses.

        :return: an array for each of the actor's entries in ``policy.named_parameters()``
        """
        if self._live.is_collecting:
            raise RuntimeError("estimate_gradient() would cut into this rollout: call it from on_rollout_start")
        attributes = dict(vars(self))
        try:
            batch = collecting.collect_probe(self)
            return batch.actor.named_direction(self.estimate(batch), self.natural)
        except BaseException:
            self._last_obs = None
            raise
        finally:
            env_position = {"_last_obs": self._last_obs, "_last_episode_starts": self._last_episode_starts}
            restore_attributes(self, attributes | env_position)

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> tuple[int, BaseCallback]:
        """SB3 resets the env here, unless training goes on from ``_last_obs``."""
        if reset_num_timesteps or self._last_obs is None:
            collecting.prepare_reset(self, is_new_run=reset_num_timesteps)
        before = envs.vec_normalize_statistics(self)
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        self._live.episodes.start(self.num_timesteps)
        if before is not None and not is_finite(self._last_obs):
            # The rollout will report this NaN, which must not stay in the wrapper's statistics.
            restore_statistics(self.env, before)
        return setup

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        given = super()._init_callback(callback)
        if progress_bar:
            given = CallbackList([given, StepProgressBar()])
            given.init_callback(self)
        root = RootCallback([given])
        root.model, root.is_empty = self, callback is None and not progress_bar
        give_masks_to_evaluations(root, collecting.collector_of(self).env)
        return root

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """SB3 calls this after a rollout, when :meth:`collect_rollouts` has already set the progress."""

    # ---- Saving and loading ----

    def save(self, path: Source, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """As in SB3, and atomic. In the middle of a rollout it saves the last complete update, counters included."""
        schedules = [name for name, note in self.argument_annotations().items() if annotations.takes_schedule(note)]
        saved = copy.copy(self)
        vars(saved).update(saving.class_entries(self, schedules) | saved_state.state_entries(self))
        saving.write_zip(saved, path, exclude, include)

    def as_module(self) -> th.nn.Module:
        """A copy of the deterministic actor, on the CPU: ``module(observations, action_masks=None)`` gives actions.

        It takes a batch of the env's raw observations, even under ``VecNormalize``, and is checked against ``predict``.
        With memory, ``module(observations, states, action_masks=None)`` gives the actions and the next states.
        """
        return checked_module(self, envs.vec_normalize_statistics(self))

    def export(self, path: str | os.PathLike) -> None:
        """Write the deterministic actor to a ``.onnx``, ``.pt2`` or ``.npz`` file, for raw observations in any batch.

        The file's contents are run and compared with ``predict`` first. If they differ, a ValueError says why.
        """
        write_export(self, envs.vec_normalize_statistics(self), path)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "lr_schedule", "_live", "_restore_point"]

    @classmethod
    def load(
        cls,
        path: Source,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SB3. If the model was trained under ``VecNormalize``, ``env`` gets that wrapper and its statistics.

        Loading runs the pickles in the zip, so load only a file that you trust.

        :param kwargs: constructor arguments to change
        """
        arguments.refuse_unknown(cls.__name__, kwargs, cls.argument_names() - {"policy", "_init_setup_model"})
        archive = Archive(path)
        loading.refuse_other_algorithm(archive, cls)
        loading.refuse_policy_changes(archive, kwargs)
        changes = loading.sizes_to_choose_again(archive, custom_objects or {})
        changes |= {arguments.attribute_of(name): value for name, value in kwargs.items()}
        replacements = loading.replacements(archive, custom_objects or {})
        wrapped = None if env is None else loading.normalized_as(archive, cls._wrap_env(envs.from_id(env)))
        with loading.nothing_missing(archive):
            model = super().load(archive, wrapped, device, replacements, print_system_info, force_reset, **changes)
        model._live.may_get_raw_observations = loading.lacks_vec_normalize(archive, env)
        return model

    @classmethod
    def warm_start(cls, path: Source, env: GymEnv | str, **kwargs: Any) -> Self:
        """A new model whose policy starts as the one in a zip of PPO, A2C, sb3-contrib's TRPO or this package.

        :param kwargs: constructor arguments; the policy's own come from the zip
        """
        archive = Archive(path)
        loading.refuse_policy_changes(archive, kwargs)
        wrapped = loading.normalized_as(archive, cls._wrap_env(envs.from_id(env)))
        saved_arguments, weights = loading.read_policy(archive, wrapped)
        policy_kwargs = saved_arguments["policy_kwargs"] | (kwargs.get("policy_kwargs") or {})
        model = cls(env=wrapped, **saved_arguments | kwargs | {"policy_kwargs": policy_kwargs})
        loading.load_weights(model.policy, weights, archive.name)
        model._live.may_get_raw_observations = loading.lacks_vec_normalize(archive, env)
        return model

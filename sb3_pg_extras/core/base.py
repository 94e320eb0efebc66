"""The base class of every algorithm. Its sections: the method, the arguments, training, and saving."""

import copy
import math
import os
import warnings
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_pg_extras.actors import blas_threads, make_actor, prefers_cpu
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.controller import require_derivatives
from sb3_pg_extras.actors.predictor import Predictor
from sb3_pg_extras.collection import vec_normalize as normalizing
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.buffer import BufferRecord, fill_buffer, read_batch
from sb3_pg_extras.collection.collector import Collector, EnvPosition
from sb3_pg_extras.collection.envs import mask_reader, registered_id, try_to_seed
from sb3_pg_extras.collection.plans import CollectionPlan, draw_seed
from sb3_pg_extras.collection.remote import make_collector
from sb3_pg_extras.collection.rollouts import concatenate
from sb3_pg_extras.collection.sb3_internals import drop_unread_replies
from sb3_pg_extras.collection.vector_envs import as_vec_env
from sb3_pg_extras.core import annotations, arguments, tuning
from sb3_pg_extras.core.annotations import ActionCenter, ActionScale, Count, Period, Rate, Seed, Share
from sb3_pg_extras.core.arguments import PolicyName
from sb3_pg_extras.core.callbacks import CallbackListener, RootCallback, StepProgressBar, give_masks_to_evaluations
from sb3_pg_extras.core.curves import EpisodeLog, LearningCurve
from sb3_pg_extras.core.schedules import value_at
from sb3_pg_extras.core.state import LiveParts, RestorePoint, TrainingState, all_or_nothing, restore_attributes
from sb3_pg_extras.core.statistics import follow_observations
from sb3_pg_extras.core.steps import Step, adam_rate, optimizer_step
from sb3_pg_extras.export import checked_module, write_export
from sb3_pg_extras.maths import Array
from sb3_pg_extras.persistence import loading, saving
from sb3_pg_extras.persistence.archive import Archive, Source
from sb3_pg_extras.policies import POLICIES, ControllerPolicy, building, statistics
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.effects import measure_scales
from sb3_pg_extras.policies.spaces import Observations, check_supported, is_finite
from sb3_pg_extras.policies.structure import has_usable_noise, uncompiled


class PolicyGradient(OnPolicyAlgorithm):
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
    policy: Policy
    policy_class: type[ActorCriticPolicy]
    training_state: TrainingState
    _restore_point: RestorePoint | None = None

    #: The sizes that were left to :meth:`default_sizes`. ``load`` chooses them again, for the envs that it is given.
    chosen_sizes: dict[str, int]
    #: What the env was registered as, if that is known.
    env_id: str | None = None
    #: As yaml, the modules, keywords and wrappers that ``sb3-pg train`` made the env with.
    env_config: str | None = None
    #: The state of the env's ``VecNormalize`` in the zip that the model was loaded from.
    vec_normalize: dict[str, Any] | None = None

    # ---- The method ----

    #: Whether ``estimate`` returns a natural gradient.
    natural: ClassVar[bool] = False
    #: Whether the method takes fixed-length rollouts, and so bootstraps at a time limit.
    bootstraps: ClassVar[bool] = False
    #: Whether the method fits the policy's value network.
    has_critic: ClassVar[bool] = False
    #: Whether the method differentiates the policy.
    needs_scores: ClassVar[bool] = True
    #: The spread that normalised observations first give the first hidden layers' sums. None keeps SB3's weights.
    first_layer_size: ClassVar[float | None] = None
    #: Whether a stock dense critic gets layer norm, unless the user has chosen ``activation_fn``.
    critic_layer_norm: ClassVar[bool] = False

    # Defaults for the methods whose constructors lack these arguments.
    n_steps: Any = 1
    gae_lambda, ent_coef = 1.0, 0.0
    discount_scores = normalize_gradient = True
    deterministic = common_random_numbers = False

    @abstractmethod
    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        """What to collect for one batch: usually one plan."""

    @abstractmethod
    def estimate(self, batch: Batch) -> Array:
        """The ascent direction, as a flat vector over the actor's weights, in the reward's own units."""

    def step(self, batch: Batch, direction: Array) -> Step:
        """The step rule: move the actor along a direction. By default ``policy.optimizer`` does it.

        The direction is finite. It is all zeros when the batch has nothing to teach, and the actor must then stay.
        """
        return optimizer_step(batch.actor, direction, self.normalize_gradient)

    def fit_critic(self, batch: Batch) -> dict[str, float]:
        """Fit the critic, if the method has one, and return what to log."""
        return {}

    def default_sizes(self) -> dict[str, int]:
        """What None stands for in the arguments that set the sizes of an update, with these envs."""
        return {}

    def default_learning_rate(self) -> float | None:
        """What ``learning_rate=None`` stands for, once the policy is built."""
        return adam_rate(make_actor(self.policy))

    def _can_learn_from(self, batch: Batch) -> bool:
        return batch.perturbations is not None or has_usable_noise(self.policy)

    def _blind_step(self, batch: Batch) -> Step | None:
        """A move to make in place of the step rule's, while no batch has had anything to teach."""
        return None

    def _moves_statistics(self) -> bool:
        """A tuned gain keeps the first statistics, since the scales of its weights are measured in their units."""
        is_gain = self.policy.tuning is not None and not isinstance(self.policy, ControllerPolicy)
        return bool(self.normalize_observations) and not is_gain

    def _moves_scales(self) -> bool:
        return self.policy.tuning is not None

    def _noise_share(self) -> float:
        return 1.0

    def _learns_std(self) -> bool:
        return not self.deterministic

    @property
    def tunes_controller(self) -> bool:
        """Whether the policy starts as a controller or a gain of the user's, for which some defaults differ."""
        return building.starts_as_controller(self.policy_class, self.policy_kwargs)

    def adaptive_step(self, batch: Batch, direction: Array, length: Array | float) -> Step:
        """The step rule for tuning a controller: its first step has this length, in units of the scales."""
        step, memory = tuning.adaptive_step(batch, direction, length, self.training_state.memory)
        self.training_state = self.training_state.remembering(**memory)
        return step

    # ---- The arguments ----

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
        building.check_policy(policy, self.policy_aliases)
        if env is not None:
            env = as_vec_env(maybe_make_env(env, verbose))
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

    def scheduled(self, name: str) -> float:
        """The value now of an argument that takes a schedule."""
        return value_at(name, getattr(self, name), self._current_progress_remaining)

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = self._learning_rate_at

    def _learning_rate_at(self, progress_remaining: float) -> float:
        return value_at("learning_rate", self.learning_rate, progress_remaining)

    def _setup_model(self) -> None:
        """Build the policy and the buffer. After a ``load``, the zip's entries are the model's attributes by now."""
        entries = vars(self)
        self.chosen_sizes = {name: size for name, size in self.default_sizes().items() if entries[name] is None}
        entries.update(self.chosen_sizes)
        self.check_arguments()
        if isinstance(entries.get("training_state"), dict):
            self.training_state = TrainingState(**entries["training_state"])
        self._live.position.ages = np.array(entries.pop("episode_ages", 0))
        self._live.position.states = entries.pop("episode_states", None)
        self._live.episodes = EpisodeLog(entries.pop("episode_log", None))
        for name in ("ep_info_buffer", "ep_success_buffer"):
            if entries[name] is not None:
                entries[name] = deque(entries[name], maxlen=self._stats_window_size)
        self.set_random_seed(self.seed)
        self._build_policy()
        self.policy.needs_masks = entries.pop("needs_masks", False)
        self._note_env()
        if self.learning_rate is None:
            self.learning_rate = self.default_learning_rate()
        self._setup_lr_schedule()
        if self.rollout_buffer_class is None:
            is_dict = isinstance(self.observation_space, spaces.Dict)
            self.rollout_buffer_class = DictRolloutBuffer if is_dict else RolloutBuffer
        sizes: Any = {"gamma": self.gamma, "gae_lambda": self.gae_lambda, "n_envs": self.n_envs, "device": self.device}
        self.rollout_buffer = self.rollout_buffer_class(
            self.n_steps, self.observation_space, self.action_space, **sizes, **self.rollout_buffer_kwargs
        )

    def _build_policy(self) -> None:
        policy = self.policy = building.build_policy(
            self.policy_class, self.observation_space, self.action_space, self.use_sde, self.policy_kwargs
        )
        has_own_std = "log_std_init" in self.policy_kwargs
        building.scale_actions(policy, self.action_center, self.action_scale, has_own_std, self._noise_share())
        if self.critic_layer_norm and "activation_fn" not in self.policy_kwargs:
            building.normalize_critic(policy)
        # A trained model's statistics come with its weights, whatever the env that it is loaded onto.
        done_elsewhere = [] if self.training_state.n_rollouts else normalizing.normalized_members(self.env)
        if policy.tuning is not None:
            self._prepare_tuning()
        building.normalize_observations(policy, self.normalize_observations, done_elsewhere, self.first_layer_size)
        self.normalize_observations = policy.normalizer is not None
        if self._live.chooses_device and prefers_cpu(policy):
            self.device = th.device("cpu")
        policy.to(self.device)

    def _prepare_tuning(self) -> None:
        assert self.policy.tuning is not None
        self.policy.tuning.refuse_out_of_bounds()
        self.policy.tuning.learns_std = self._learns_std()
        # The user may go on to change the module or the arrays, and a saved model is rebuilt from these.
        self.policy_kwargs = copy.deepcopy(self.policy_kwargs)
        # Only a critic has any use for normalised observations here.
        self.normalize_observations = (self.bootstraps or self.has_critic) and self.normalize_observations
        if self.needs_scores and isinstance(self.policy, ControllerPolicy):
            require_derivatives(self.policy, type(self).__name__)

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
        return OnPolicyAlgorithm._wrap_env(as_vec_env(env), verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. A model that was trained under ``VecNormalize`` brings its statistics along."""
        env, own = self._wrap_env(env, self.verbose), self._vec_normalize_statistics()
        has_wrapper = normalizing.has_vec_normalize(env)
        self._live.may_get_raw_observations &= not has_wrapper
        if own is not None and (self.env is None or self._live.displaced_statistics or not has_wrapper):
            env = normalizing.with_statistics(env, own)
        super().set_env(env, force_reset)
        self._note_env()

    def _note_env(self) -> None:
        if self.env is not None:
            if self.policy.tuning is not None and normalizing.normalized_members(self.env):
                raise ValueError(
                    "A controller or a gain works in the env's own units, and VecNormalize would change them: give "
                    "it norm_obs=False, or remove it"
                )
            self.env_id, self.env_config = registered_id(self.env, self.env_id), None
            self.policy.needs_masks = self.policy.needs_masks and mask_reader(self.env) is not None
            self._live.displaced_statistics = normalizing.displaced_statistics(self.env)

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
            if self._live.predictor is None or not self._live.predictor.is_for(self.policy):
                self._live.predictor = Predictor(self.policy)
            if (action := self._live.predictor(observation, deterministic, action_masks)) is not None:
                return action, state
        masks = {} if action_masks is None else {"action_masks": action_masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **masks)

    # ---- Training ----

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
        self._ready_env()
        try:
            name = tb_log_name or type(self).__name__
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        except BaseException as error:
            self._roll_back(is_failure=isinstance(error, Exception))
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
        is_complete = self._collect_with_callback(callback, rollout_buffer)
        if is_complete and self._awaits_statistics() and not statistics.ignores_observations(self.policy):
            # The first statistics change the actions of a policy that already reads its observations, as under gSDE.
            # It cannot learn from the batch that gave them, so another is collected.
            with all_or_nothing(self):
                statistics.set_first_statistics(self.policy, self._batch().observations)
            return self._collect_with_callback(callback, rollout_buffer)
        return is_complete

    def train(self) -> None:
        """One update from the rollout buffer: estimate a direction, step along it, and fit the critic."""
        with all_or_nothing(self), blas_threads(self.policy):
            if is_first := self._awaits_statistics():
                statistics.set_first_statistics(self.policy, self._batch().observations)
            if self.learning_rate is not None:
                self._update_learning_rate(self.policy.optimizer)
            batch = self._batch()
            # Perturbations were drawn in units of the present scales, so those must stay until the step is taken.
            if batch.perturbations is None and self.policy.tuning is not None and not self.policy.tuning.is_measured:
                measure_scales(self.policy, batch.observations, batch.sequences)
                batch = self._batch()
            no_direction = np.zeros(batch.actor.n_weights)
            direction = self._direction(batch) if self._can_learn_from(batch) else no_direction
            size = float(np.linalg.norm(direction))
            blind_step = self._blind_step(batch)
            step = blind_step or self.step(batch, direction if math.isfinite(size) else no_direction)
            critic_logs = self.fit_critic(batch)
            if step.moved and self._moves_statistics() and not (is_first or blind_step):
                step = follow_observations(batch, step)
            if self._moves_scales() and not step.went_back:
                measure_scales(self.policy, batch.observations, batch.sequences)
            self._n_updates += 1
            self.training_state, self._restore_point = replace(self.training_state, n_failures=0), None
        self._log(batch, {"gradient_norm": size, "skipped_update": float(not step.moved)} | step.logs | critic_logs)

    def _direction(self, batch: Batch) -> Array:
        state = self.training_state

        def estimate(batch: Batch) -> Array:
            self.training_state = state  # An estimate may add the batch to the memory, which must happen only once.
            direction = np.asarray(self.estimate(batch))
            if direction.shape != (batch.actor.n_weights,):
                raise ValueError(f"estimate() must return {batch.actor.n_weights} numbers, not {direction.shape}")
            return direction

        if self.policy.tuning is None:
            return estimate(batch)
        return tuning.within_bounds(batch, estimate(batch), estimate if self.natural else None)

    def estimate_gradient(self) -> dict[str, Array]:
        """Collect one fresh batch and return the method's ascent direction, before any step rule.

        It changes no weight, statistic or counter, and not the random numbers that training uses.

        :return: an array for each of the actor's entries in ``policy.named_parameters()``
        """
        if self._live.is_collecting:
            raise RuntimeError("estimate_gradient() would cut into this rollout: call it from on_rollout_start")
        attributes, env = dict(vars(self)), self._ready_env()
        try:
            with normalizing.frozen_statistics(env):
                self._collect(self.rollout_buffer, self._live.probe_stream)
            batch = self._batch()
            return batch.actor.named_direction(self.estimate(batch), self.natural)
        except BaseException:
            self._last_obs = None
            raise
        finally:
            env_position = {"_last_obs": self._last_obs, "_last_episode_starts": self._last_episode_starts}
            restore_attributes(self, attributes | env_position)

    def _collect_with_callback(self, callback: BaseCallback, buffer: RolloutBuffer) -> bool:
        """One rollout as callbacks see it. False means that one of them has stopped training."""
        self._restore_point = RestorePoint(self.training_state, self.num_timesteps, self._vec_normalize_statistics())
        buffer.reset()
        self._live.record = None
        callback.on_rollout_start()
        self._live.is_collecting = True
        listener = CallbackListener(self, callback, self._position())
        record = self._collect(buffer, self.training_state.random_stream("actions"), listener)
        if record is None:
            self._restore_point = None
        else:
            self.training_state = replace(self.training_state, n_rollouts=self.training_state.n_rollouts + 1)
            listener.on_rollout_end(record)
        self._live.is_collecting = False
        return record is not None

    def _collect(
        self, buffer: RolloutBuffer, rng: np.random.Generator, listener: CallbackListener | None = None
    ) -> BufferRecord | None:
        """Have the collector follow the method's plans, and fill the buffer, unless the listener stops it."""
        self.policy.set_training_mode(False)
        actor, position, parts = make_actor(self.policy), self._position(), []
        for plan in self.waves(actor, rng):
            part = self._collector().collect(plan, actor, position, listener)
            self._follow(position)
            if part is None:
                return None
            parts.append(part)
        rollout = concatenate(parts)
        self.policy.needs_masks = rollout.mask_logits is not None
        n_columns = None if plan.n_steps is None or self._collector().reset_steps else self.n_envs
        buffer.gamma, buffer.gae_lambda = self.gamma, self.gae_lambda
        with blas_threads(self.policy):
            self._live.record = fill_buffer(buffer, plan, rollout, n_columns, actor, self.has_critic)
        return self._live.record

    def _collector(self) -> Collector:
        assert self.env is not None
        if self._live.collector is None or self._live.collector.env is not self.env:
            self._live.collector = make_collector(self.env)
        return self._live.collector

    def _position(self) -> EnvPosition:
        """Where the envs stand. SB3 keeps that in ``_last_obs``, and sets it to None to ask for a reset."""
        position = self._live.position
        position.observations, position.n_steps = self._last_obs, self.num_timesteps
        if self._last_obs is None:
            position.ages, position.seed = np.zeros(self.n_envs, dtype=int), None
        else:
            position.ages = np.where(self._last_episode_starts, 0, position.ages)  # type: ignore[arg-type]
        return position

    def _follow(self, position: EnvPosition) -> None:
        self._last_obs, self.num_timesteps = position.observations, position.n_steps
        self._last_episode_starts = position.ages == 0

    def _batch(self) -> Batch:
        if self._live.record is None:
            raise RuntimeError("There is no batch to learn from: call learn(), or collect_rollouts() first")
        return read_batch(self.rollout_buffer, self._live.record, make_actor(self.policy))

    def _awaits_statistics(self) -> bool:
        return bool(self.normalize_observations) and statistics.awaits_statistics(self.policy)

    def _log(self, batch: Batch, logs: dict[str, float]) -> None:
        if batch.perturbations is None:
            logs["entropy_loss"] = -float(batch.scores.entropy().mean())
        if hasattr(self.policy, "log_std") and not self.deterministic:
            logs["std"] = self.policy.log_std.exp().mean().item()
        for name, value in logs.items():
            self.logger.record(f"train/{name}", value)
        for name, value in tuning.parameter_logs(self.policy).items():
            # SB3's printed table cuts long names short, and raises an error if two of them then look alike.
            self.logger.record(f"controller/{name}", value, exclude=("stdout", "log") if len(name) > 33 else None)
        self.logger.record("train/back_end", batch.actor.back_end, exclude="tensorboard")
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _roll_back(self, is_failure: bool) -> None:
        """Forget a rollout that was broken off. The env may be anywhere, so the next rollout resets it."""
        if (point := self._restore_point) is not None:
            self.training_state, self.num_timesteps = point.training_state, point.num_timesteps
            normalizing.restore_statistics(self.env, point.vec_normalize)
        self.training_state = replace(self.training_state, n_failures=self.training_state.n_failures + is_failure)
        self._restore_point, self._last_obs, self._live.is_collecting = None, None, False

    def _ready_env(self) -> VecEnv:
        if self.env is None:
            raise ValueError("This model has no env: load it with env=..., or call set_env")
        self.policy = uncompiled(self.policy)
        if not isinstance(self.policy, Policy):
            raise ValueError("model.policy was replaced by another library's: use warm_start, or load_state_dict")
        if self._live.displaced_statistics:
            normalizing.with_statistics(self.env, self._live.displaced_statistics)
            self._live.displaced_statistics, self._last_obs = normalizing.displaced_statistics(self.env), None
        if self._last_obs is None:
            drop_unread_replies(self.env)
        return self.env

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> tuple[int, BaseCallback]:
        """SB3 resets the env here, unless training goes on from ``_last_obs``."""
        if reset_num_timesteps or self._last_obs is None:
            position, state = self._position(), self.training_state
            position.seed = draw_seed(state.random_stream("env")) if self.common_random_numbers else None
            if state.n_rollouts and not reset_num_timesteps:
                self._collector().reset(position, position.seed)
                self._follow(position)
            elif position.seed is not None:
                try_to_seed(self._collector().env, position.seed)
                position.is_seeded = True
        before = self._vec_normalize_statistics()
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        self._live.episodes.start(self.num_timesteps)
        if before is not None and not is_finite(self._last_obs):
            # The rollout will report this NaN, which must not stay in the wrapper's statistics.
            normalizing.restore_statistics(self.env, before)
        return setup

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        given = super()._init_callback(callback)
        if progress_bar:
            given = CallbackList([given, StepProgressBar()])
            given.init_callback(self)
        root = RootCallback([given])
        root.model, root.is_empty = self, callback is None and not progress_bar
        give_masks_to_evaluations(root, self._collector().env)
        return root

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """SB3 calls this after a rollout, when :meth:`collect_rollouts` has already set the progress."""

    # ---- Saving and loading ----

    def save(self, path: Source, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """As in SB3, and atomic. In the middle of a rollout it saves the last complete update, counters included."""
        complete, saved = self._restore_point or self, copy.copy(self)
        schedules = [name for name, note in self.argument_annotations().items() if annotations.takes_schedule(note)]
        vars(saved).update(
            saving.class_entries(self, schedules),
            training_state=vars(complete.training_state),
            num_timesteps=complete.num_timesteps,
            episode_ages=self._live.position.ages.tolist(),
            episode_states=np.asarray(self._live.position.states).tolist(),
            episode_log=self._live.episodes.rows(complete.num_timesteps),
            needs_masks=self.policy.needs_masks,
            vec_normalize=self._vec_normalize_statistics(),
            env_id=self.env_id,
            env_config=self.env_config,
        )
        saving.write_zip(saved, path, exclude, include)

    def as_module(self) -> th.nn.Module:
        """A copy of the deterministic actor, on the CPU: ``module(observations, action_masks=None)`` gives actions.

        It takes a batch of the env's raw observations, even under ``VecNormalize``, and is checked against ``predict``.
        With memory, ``module(observations, states, action_masks=None)`` gives the actions and the next states.
        """
        return checked_module(self, self._vec_normalize_statistics())

    def export(self, path: str | os.PathLike) -> None:
        """Write the deterministic actor to a ``.onnx``, ``.pt2`` or ``.npz`` file, for raw observations in any batch.

        The file's contents are run and compared with ``predict`` first. If they differ, a ValueError says why.
        """
        write_export(self, self._vec_normalize_statistics(), path)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "lr_schedule", "_live", "_restore_point"]

    def _vec_normalize_statistics(self) -> dict[str, Any] | None:
        if (wrapper := self.get_vec_normalize_env()) is None:
            return self.vec_normalize
        return self._live.displaced_statistics or normalizing.read_statistics(wrapper)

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
        wrapped = None if env is None else loading.normalized_as(archive, cls._wrap_env(maybe_make_env(env, 0)))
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
        wrapped = loading.normalized_as(archive, cls._wrap_env(maybe_make_env(env, 0)))
        saved_arguments, weights = loading.read_policy(archive, wrapped)
        policy_kwargs = saved_arguments["policy_kwargs"] | (kwargs.get("policy_kwargs") or {})
        model = cls(env=wrapped, **saved_arguments | kwargs | {"policy_kwargs": policy_kwargs})
        loading.load_weights(model.policy, weights, archive.name)
        model._live.may_get_raw_observations = loading.lacks_vec_normalize(archive, env)
        return model

"""The lowest base class: arguments, the policy, and the random stream."""

import inspect
import math
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_pg_extras.actors.dense import is_dense
from sb3_pg_extras.collection.plans import draw_seed
from sb3_pg_extras.collection.vec_normalize import normalized_members
from sb3_pg_extras.core.arguments import RULES, checked, refuse_unknown
from sb3_pg_extras.core.schedules import Scheduled, value_at
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies import POLICIES
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.building import build_policy, normalize_observations, scale_actions
from sb3_pg_extras.policies.spaces import Observations, check_supported
from sb3_pg_extras.policies.structure import count_weights

PolicyName = str | type[ActorCriticPolicy]

# Below this many weights, the closed form on the CPU beats the launches and transfers of a GPU.
_SMALL_POLICY = 1_000_000


class Model(OnPolicyAlgorithm):
    """A subclass sets its own arguments as attributes and then calls this constructor, which checks them all."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict(POLICIES)
    policy: Policy
    policy_class: type[ActorCriticPolicy]
    #: Whether the method takes fixed-length rollouts, and so bootstraps at a time limit.
    bootstraps: ClassVar[bool] = False
    #: The size of the first hidden layers' initial weights on normalised observations, as a share of SB3's.
    first_layer_scale: ClassVar[float] = 1.0
    #: Arguments that may be None.
    optional_arguments: ClassVar[Sequence[str]] = ("learning_rate",)

    # SB3's constructor sets these whether or not a method has them.
    n_steps, gae_lambda, ent_coef = 1, 1.0, 0.0
    # The steps that each env's episode has taken so far.
    _episode_ages: Array | int = 0
    # True for a loaded model that needs a ``VecNormalize``, until its user has handed it one or has been told.
    _may_get_raw_observations = False

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Scheduled | None,
        gamma: float,
        *,
        normalize_observations: bool | str = "auto",
        action_center: ArrayLike | None = None,
        action_scale: ArrayLike | None = None,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: Any,
    ) -> None:
        refuse_unknown(type(self).__name__, unknown, self.argument_names() - unknown.keys())
        _check_policy(policy, self.policy_aliases)
        if env is not None:
            env = maybe_make_env(env, verbose)
            check_supported(env.observation_space, env.action_space)
        self.normalize_observations = normalize_observations
        self.action_center, self.action_scale = action_center, action_scale
        self._chooses_device = device == "auto"
        self._entropy: int | None = None
        self._n_rollouts = self._n_failures = 0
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
    def argument_names(cls) -> set[str]:
        """Every keyword that the constructor takes."""
        constructors = [
            vars(base)["__init__"] for base in cls.__mro__ if issubclass(base, Model) and "__init__" in vars(base)
        ]
        parameters = [parameter for init in constructors for parameter in inspect.signature(init).parameters.values()]
        return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)} - {"self"}

    @classmethod
    def package_class(cls) -> type["Model"]:
        """This class, or its nearest base that is this package's and not a user's."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("sb3_pg_extras."))

    def check_arguments(self) -> None:
        """Raise a ValueError for a senseless value. It runs after ``load`` too; extend it to check combinations."""
        # A user's subclass may use one of these names for something of its own.
        for name in sorted(self.package_class().argument_names() & RULES.keys() & vars(self).keys()):
            if getattr(self, name) is not None or name not in self.optional_arguments:
                setattr(self, name, checked(name, getattr(self, name)))
        self._stats_window_size = checked("stats_window_size", self._stats_window_size)
        if self.use_sde and not self.bootstraps:
            raise ValueError(f"{type(self).__name__} does not take use_sde: it needs independent noise at each step")

    def scheduled(self, name: str) -> float:
        """The value now of an argument that takes a schedule."""
        return value_at(name, getattr(self, name), self._current_progress_remaining)

    def default_learning_rate(self) -> Any:
        """What ``learning_rate=None`` stands for, once the policy is built."""
        return None

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = self._learning_rate_at

    def _learning_rate_at(self, progress_remaining: float) -> float:
        return value_at("learning_rate", self.learning_rate, progress_remaining)

    def _setup_model(self) -> None:
        self.check_arguments()
        self.set_random_seed(self.seed)
        self._build_policy()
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
        policy = self.policy = build_policy(
            self.policy_class, self.observation_space, self.action_space, self.use_sde, self.policy_kwargs
        )
        scale_actions(policy, self.action_center, self.action_scale, "log_std_init" in self.policy_kwargs)
        # A trained model's statistics come with its weights, whatever the env that it is loaded onto.
        done_elsewhere = [] if self._n_rollouts else normalized_members(self.env)
        normalize_observations(policy, self.normalize_observations, done_elsewhere, self.first_layer_scale)
        self.normalize_observations = policy.normalizer is not None
        if self._chooses_device and count_weights(policy) < _SMALL_POLICY and is_dense(policy):
            self.device = th.device("cpu")
        policy.to(self.device)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the model's own stream, the env, and, as SB3 does, the global generators."""
        super().set_random_seed(seed)
        if seed is not None:
            self.seed = self._entropy = int(seed)
        elif self._entropy is None:
            self._entropy = int(np.random.randint(2**31))
        if seed is not None and self.env is not None and self._n_rollouts:
            # A resumed run should not meet the first run's start states again.
            self.env.seed(draw_seed(self._stream("env")))
        self._probe_stream = self._stream("probe")

    def _stream(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend on the seed and the count of rollouts, so the count is all the state.

        A rollout that fails is tried again with the same numbers. If it fails again, they may be the cause.
        """
        assert self._entropy is not None
        attempt = max(self._n_failures - 1, 0)
        return np.random.default_rng([self._entropy, self._n_rollouts, zlib.crc32(purpose.encode()), attempt])

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """As in SB3. ``action_masks``, as in sb3-contrib, is true for each action that may be taken."""
        if self._may_get_raw_observations:
            self._may_get_raw_observations = False
            warnings.warn(
                "This model was trained under VecNormalize, so predict() needs normalised observations, such as those "
                "of load_vec_normalize(path, venv). If yours are, give that env to load() to silence this warning",
                stacklevel=2,
            )
        masks = {} if action_masks is None else {"action_masks": action_masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **masks)


def _check_policy(policy: PolicyName, aliases: dict[str, type[BasePolicy]]) -> None:
    if isinstance(policy, str):
        if policy not in aliases:
            recurrent = " (recurrent policies are not supported)" if "Lstm" in policy else ""
            raise ValueError(f"Unknown policy {policy!r}{recurrent}: use one of {', '.join(aliases)}, or a class")
    elif not (isinstance(policy, type) and issubclass(policy, ActorCriticPolicy)):
        raise ValueError(f"The policy {policy!r} is not supported: give a name or a subclass of ActorCriticPolicy")
    elif "lstm_states" in inspect.signature(policy.get_distribution).parameters:
        raise ValueError(f"{policy.__name__} is recurrent, which is not supported: stack frames with VecFrameStack")

"""What a policy-gradient method defines, and what the rest of ``core`` may read of a model."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import numpy as np
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.core import tuning
from sb3_pg_extras.core.annotations import ActionCenter, ActionScale
from sb3_pg_extras.core.schedules import value_at
from sb3_pg_extras.core.state import LiveParts, RestorePoint, TrainingState
from sb3_pg_extras.core.steps import Step, adam_rate, optimizer_step
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies import ControllerPolicy
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.building import starts_as_controller
from sb3_pg_extras.policies.structure import has_usable_noise


class Method(OnPolicyAlgorithm):
    """A model's attributes, and the hooks that an algorithm overrides. :class:`PolicyGradient` is its one subclass."""

    policy: Policy
    policy_class: type[ActorCriticPolicy]
    normalize_observations: bool | Literal["auto"]
    action_center: ActionCenter | None
    action_scale: ActionScale | None
    training_state: TrainingState
    _live: LiveParts
    _restore_point: RestorePoint | None = None

    #: The sizes that were left to :meth:`default_sizes`. ``load`` chooses them again, for the envs that it is given.
    chosen_sizes: dict[str, int]
    #: What the env was registered as, if that is known.
    env_id: str | None = None
    #: As yaml, the modules, keywords and wrappers that ``sb3-pg train`` made the env with.
    env_config: str | None = None
    #: The state of the env's ``VecNormalize`` in the zip that the model was loaded from.
    vec_normalize: dict[str, Any] | None = None

    # ---- What kind of method it is ----

    #: Whether ``estimate`` returns a natural gradient.
    natural: ClassVar[bool] = False
    #: Whether the method takes fixed-length rollouts, and so bootstraps at a time limit.
    bootstraps: ClassVar[bool] = False
    #: Whether the method fits the policy's value network.
    has_critic: ClassVar[bool] = False
    #: Whether the method differentiates the policy.
    needs_scores: ClassVar[bool] = True

    # Defaults for the methods whose constructors lack these arguments.
    n_steps: Any = 1
    gae_lambda, ent_coef = 1.0, 0.0
    discount_scores = normalize_gradient = True
    deterministic = common_random_numbers = False

    # ---- The steps of an update ----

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

    # ---- Hooks that ``core/building.py`` reads ----

    #: The spread that normalised observations first give the first hidden layers' sums. None keeps SB3's weights.
    first_layer_size: ClassVar[float | None] = None
    #: Whether a stock dense critic gets layer norm, unless the user has chosen ``activation_fn``.
    critic_layer_norm: ClassVar[bool] = False

    def default_sizes(self) -> dict[str, int]:
        """What None stands for in the arguments that set the sizes of an update, with these envs."""
        return {}

    def default_learning_rate(self) -> float | None:
        """What ``learning_rate=None`` stands for, once the policy is built."""
        return adam_rate(make_actor(self.policy))

    def _noise_share(self) -> float:
        """What a blank policy's usual σ is multiplied by."""
        return 1.0

    def _learns_std(self) -> bool:
        """Whether a controller's σ is learned along with its parameters."""
        return not self.deterministic

    # ---- Hooks that ``core/update.py`` reads ----

    #: Whether random policies are tried until a batch has something to teach.
    _tries_random_policies: ClassVar[bool] = False

    def _can_learn_from(self, batch: Batch) -> bool:
        """If not, ``estimate`` is not called, and the direction is zero."""
        return batch.perturbations is not None or has_usable_noise(self.policy)

    def _is_uneventful(self, batch: Batch) -> bool:
        """Whether nothing in the batch tells one action from another."""
        return batch.is_uneventful

    def _moves_statistics(self) -> bool:
        """A tuned gain keeps the first statistics, since the scales of its weights are measured in their units."""
        is_gain = self.policy.tuning is not None and not isinstance(self.policy, ControllerPolicy)
        return bool(self.normalize_observations) and not is_gain

    def _moves_scales(self) -> bool:
        """Whether the scales of a controller's parameters are measured again after each step."""
        return self.policy.tuning is not None

    def _log_batch(self, batch: Batch) -> None:
        """Log what the batch itself shows, once its update is complete."""
        self.logger.record("train/entropy_loss", -float(batch.scores.entropy().mean()))

    # ---- For the hooks to use ----

    @property
    def tunes_controller(self) -> bool:
        """Whether the policy starts as a controller or a gain of the user's, for which some defaults differ."""
        return starts_as_controller(self.policy_class, self.policy_kwargs)

    def scheduled(self, name: str) -> float:
        """The value now of an argument that takes a schedule."""
        return value_at(name, getattr(self, name), self._current_progress_remaining)

    def adaptive_step(self, batch: Batch, direction: Array, length: Array | float) -> Step:
        """The step rule for tuning a controller: its first step has this length, in units of the scales."""
        step, memory = tuning.adaptive_step(batch, direction, length, self.training_state.memory)
        self.training_state = self.training_state.remembering(**memory)
        return step

"""SB3's actor-critic policies, with normalised observations, scaled actions, masks, and any first index."""

import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import policies as sb3
from stable_baselines3.common.distributions import Distribution, StateDependentNoiseDistribution
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.layer_norm import is_layer_norm_entry, match_layer_norm
from sb3_pg_extras.policies.masks import factors, to_mask_logits, with_masks
from sb3_pg_extras.policies.normalizer import InputMap, Normalizer
from sb3_pg_extras.policies.scaling import ActionScaler, ScaledNoise
from sb3_pg_extras.policies.spaces import (
    Observations,
    batch_size,
    env_action_map,
    first_value,
    flatten,
    is_vector,
    leaf,
    leaves,
)
from sb3_pg_extras.policies.states import state_rows, state_tuple
from sb3_pg_extras.policies.tracing import no_validation
from sb3_pg_extras.policies.tuning import Tuning

NEEDS_STATE = (
    "This policy has memory, so an observation alone does not say what it does: "
    "use predict(observation, state, episode_start), or a batch's scores"
)


class PolicyAdditions(sb3.BasePolicy):
    """What this package adds to a policy.

    ``ActorCriticPolicy`` reaches its features through ``super()``, so this class comes after it among a policy's
    bases: there it sees every observation, whichever method a subclass calls.
    """

    #: False where the actor has no bias to take up a shift of the observations.
    centers_observations = True
    #: False if the user's subclass made the output layer or the distribution.
    has_stock_head = True
    #: True once the policy has trained with action masks. It has then never learned to avoid the forbidden actions.
    needs_masks = False
    #: The numbers that the actor and the critic carry from step to step. They are all 0 when an episode starts.
    state_size = critic_state_size = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.normalizer: Normalizer | None = None
        self.scaler: ActionScaler | None = None
        self._image_keys = {key for key, space in leaves(self.observation_space).items() if is_image_space(space)}
        #: Only for a policy that starts as a working controller.
        self.tuning: Tuning | None = None

    @property
    def numpy_dtype(self) -> np.dtype:
        """The precision of the weights."""
        return np.dtype(np.float64 if next(self.parameters(), th.zeros(0)).dtype == th.float64 else np.float32)

    def add_normalizer(self) -> None:
        """Carry observation statistics from now on, if the space has anything to normalise."""
        if vectors := self._vectors():
            self.normalizer = Normalizer(vectors, self.centers_observations).to(self.device)

    def _vectors(self) -> dict[str | None, spaces.Space]:
        """The non-image Box members. A user's own extractor keeps its integers, which it may use as indices."""
        stock = self.features_extractor_class in (FlattenExtractor, CombinedExtractor)
        return {
            key: space
            for key, space in leaves(self.observation_space).items()
            if is_vector(space)
            and not is_image_space(space, normalized_image=not self.normalize_images)
            and (stock or np.issubdtype(space.dtype, np.floating))
        }

    def set_scaler(self, scaler: ActionScaler | None) -> None:
        """Map the network's outputs to the env's units with this; None takes them as they are."""
        self.scaler = scaler and scaler.to(self.device)
        if type(self.action_dist) in (StateDependentNoiseDistribution, ScaledNoise):
            self.action_dist: Any = ScaledNoise(self.action_dist, self.scaler)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """As in torch. Weights that were trained without statistics, a scaler or layer norm go on without them."""
        is_whole = dict(self.named_parameters()).keys() <= state_dict.keys()
        if "normalizer.low" not in state_dict and state_dict.get("normalizer.count", 1) == 0:
            # In format 1, empty statistics may stand beside trained weights.
            state_dict = {name: entry for name, entry in state_dict.items() if not name.startswith("normalizer.")}
        if "normalizer.count" in state_dict:
            if self.normalizer is None:
                self.add_normalizer()
        elif is_whole and self.normalizer is not None:
            self.normalizer = None
            # A normaliser that changes nothing yet, so that training can take up statistics from here on.
            if self.has_stock_head:
                identity = self.normalizer = Normalizer(self._vectors(), self.centers_observations).to(self.device)
                state_dict = {**state_dict, **identity.state_dict(prefix="normalizer.")}
        if "scaler.scale" in state_dict and isinstance(self.action_space, spaces.Box):
            self.set_scaler(self.scaler or ActionScaler(self.action_space))
        elif is_whole:
            self.set_scaler(None)
        if "mlp_extractor.value_net.0.weight" in state_dict:
            match_layer_norm(self, state_dict)  # type: ignore[arg-type]
        return super().load_state_dict(state_dict, strict, assign)

    def prepare(self, obs: Observations) -> Observations:
        """The features extractor's input, from a batch of observation tensors."""
        dtype = next(self.parameters()).dtype
        prepared = {}
        for key, space in leaves(self.observation_space).items():
            values = leaf(obs, key)
            if self.normalizer is not None and key in self.normalizer.spans:
                values = self.normalizer(values, key)
            elif isinstance(space, spaces.Box):
                # This is SB3's ``preprocess_obs``, which would inspect the space's bounds again at every step.
                if self.normalize_images and key in self._image_keys:
                    values = values / 255
            else:
                if np.any(first_value(space)):
                    values = values - th.as_tensor(first_value(space), device=values.device)
                values = preprocess_obs(values, space, self.normalize_images)
            # A copy, since a user's extractor may work in place, and the tensor may share the batch's memory.
            prepared[key] = values.to(dtype, copy=values is leaf(obs, key))
        return prepared.get(None, prepared)

    def extract_features(self, obs: Observations, features_extractor: Any = None) -> Any:
        return features_extractor(self.prepare(obs))

    def encoder(self) -> Callable[[Observations], Array]:
        """:meth:`prepare` and flattening in NumPy, with the statistics of this moment. Images are not rescaled."""
        dtype = self.numpy_dtype
        spans = self.normalizer.spans if self.normalizer is not None else {}

        def member_encoder(key: str | None, space: spaces.Space) -> Callable[[Array], Array]:
            if self.normalizer is None or key not in spans:
                return lambda values: flatten(values, space).astype(dtype, copy=False)
            applied = self.normalizer.as_applied(self.normalizer.input_map())
            return _standardizer(InputMap(*(part[None, spans[key]] for part in applied)), dtype)

        members = {key: member_encoder(key, space) for key, space in leaves(self.observation_space).items()}
        if None in members:
            return members[None]
        return lambda obs: np.concatenate([encode(obs[key]) for key, encode in members.items()], axis=1)

    # ---- For a policy with memory. A "latent" is what ``_get_action_dist_from_latent`` takes. ----

    def blank_states(self, n_envs: int) -> Array:
        """The state at the start of an episode, one row an env: the actor's, and then the critic's."""
        return np.zeros((n_envs, self.state_size + self.critic_state_size), self.numpy_dtype)

    def state_shapes(self, n_envs: int) -> list[tuple[int, ...]]:
        """The shapes of the arrays in ``predict``'s state."""
        return [(n_envs, self.state_size)]

    def latent_step(self, obs: Observations, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The latents and the next states. The critic's part of the state may be left out."""
        raise NotImplementedError

    def latents_over(self, obs: Observations, sequences: Sequences) -> th.Tensor:
        """The latent at each row of some sequences."""
        raise NotImplementedError

    def values_at(self, obs: Observations, states: Array) -> th.Tensor:
        """``predict_values``, given the states before these observations."""
        return self.predict_values(obs)  # type: ignore[operator]

    def distribution_step(
        self, obs: Observations, state: Array | th.Tensor, mask_logits: Array | None
    ) -> tuple[Distribution, th.Tensor]:
        """The action distribution and the next states."""
        latents, after = self.latent_step(obs, th.as_tensor(state).to(next(self.parameters())))
        return with_masks(self._get_action_dist_from_latent(latents), mask_logits), after  # type: ignore[operator]

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """As in SB3, and always a member of the action space that ``action_masks`` allows."""
        if action_masks is None and self.needs_masks:
            raise ValueError(
                "This policy was trained with action masks, and would take forbidden actions without them: pass "
                "action_masks=env.action_masks() to predict, or use sb3_contrib.common.maskable.evaluation"
            )
        if action_masks is None and not self.state_size:
            actions, state = super().predict(observation, state, episode_start, deterministic)
            return np.asarray(env_action_map(self.action_space, squashed=False)(actions)), state
        self.set_training_mode(False)
        tensors, batched = self.obs_to_tensor(observation)
        n_envs = batch_size(tensors)
        mask_logits = None if action_masks is None else to_mask_logits(action_masks, self.action_space, n_envs)
        with th.no_grad():
            if self.state_size:
                shapes = self.state_shapes(n_envs)
                distribution, after = self.distribution_step(
                    tensors, state_rows(state, episode_start, shapes), mask_logits
                )
                state = state_tuple(after.numpy(force=True), shapes)
            else:
                distribution = with_masks(self.get_distribution(tensors), mask_logits)  # type: ignore[operator]
            drawn = distribution.get_actions(deterministic).cpu().numpy().reshape(-1, *(self.action_space.shape or ()))
        actions = env_action_map(self.action_space, self.squash_output)(drawn)
        return actions if batched else actions[0, ...], state


def is_optional_entry(key: str) -> bool:
    """Whether a state dict's entry belongs to a part that ``load_state_dict`` adds or removes to match it."""
    return key.startswith(("normalizer.", "scaler.")) or is_layer_norm_entry(key)


def _standardizer(mapping: InputMap, dtype: np.dtype) -> Callable[[Array], Array]:
    shift, scale, low, high = mapping
    factor = 1 / scale
    lowest, highest = ((low - shift) * factor), ((high - shift) * factor)

    def standardize(values: Array) -> Array:
        # This runs at every step, where np.clip and new arrays would take longer than the arithmetic.
        rows = values.reshape(len(values), -1)
        # NumPy is slow along short rows, so many of them are worked on column by column.
        rows = rows.astype(float, order="F" if len(rows) > 8 * rows.shape[1] else "C")
        rows -= shift
        rows *= factor
        return np.minimum(np.maximum(rows, lowest, out=rows), highest, out=rows).astype(dtype, order="C")

    return standardize


def checksum(module: nn.Module) -> int:
    """A number that changes when the module's weights do, and not with their precision."""
    return zlib.crc32(b"".join(weights.float().numpy(force=True).tobytes() for weights in module.parameters()))


class MlpPolicy(sb3.ActorCriticPolicy, PolicyAdditions):
    """SB3's ``ActorCriticPolicy``, with the same arguments."""

    #: The :func:`checksum` of the output layer as it was built, before a subclass could change it.
    built_head: int | None = None

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.built_head = checksum(self.action_net)

    def _renew_optimizer(self, lr_schedule: Schedule) -> None:
        """For a subclass that has replaced some of the weights which SB3 gave to the optimiser."""
        self.optimizer = type(self.optimizer)(self.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs})

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> Distribution:
        if not th.compiler.is_exporting():
            return self._scaled_distribution(latent_pi)
        with no_validation():
            distribution = self._scaled_distribution(latent_pi)
        # SB3's forward goes on to log_prob, which would validate the actions.
        for factor in factors(distribution):
            factor._validate_args = False
        return distribution

    def _scaled_distribution(self, latent_pi: th.Tensor) -> Distribution:
        if self.scaler is None:
            return super()._get_action_dist_from_latent(latent_pi)
        means, noise_source = self.scaler(self.action_net(latent_pi)), [latent_pi] * self.use_sde
        return self.action_dist.proba_distribution(means, self.log_std, *noise_source)


class CnnPolicy(sb3.ActorCriticCnnPolicy, MlpPolicy):
    """SB3's ``ActorCriticCnnPolicy``, with the same arguments."""


class MultiInputPolicy(sb3.MultiInputActorCriticPolicy, MlpPolicy):
    """SB3's ``MultiInputActorCriticPolicy``, with the same arguments."""


#: The type of every model's policy.
Policy = MlpPolicy


def critic_only(net_arch: list[int] | dict[str, list[int]] | None) -> dict[str, list[int]]:
    """SB3's ``net_arch`` for a policy whose actor has no hidden layers, so that the user's describes the critic."""
    if isinstance(net_arch, dict):
        return {"pi": [], "vf": net_arch.get("vf", [])}
    return {"pi": [], "vf": [64, 64] if net_arch is None else net_arch}


@functools.cache
def extended(policy_class: type[sb3.ActorCriticPolicy]) -> type[Policy]:
    """Any ``ActorCriticPolicy`` subclass, with :class:`PolicyAdditions`."""
    if issubclass(policy_class, Policy):
        return policy_class
    ours = {own.__bases__[0]: own for own in (MlpPolicy, CnnPolicy, MultiInputPolicy)}
    # Pickle cannot find a class made here by name, so it is told to make it again.
    pickling = {"__reduce__": lambda self: (_blank, (policy_class,), vars(self))}
    return ours.get(policy_class) or type(policy_class.__name__, (policy_class, Policy), pickling)


def _blank(policy_class: type[sb3.ActorCriticPolicy]) -> Policy:
    return object.__new__(extended(policy_class))

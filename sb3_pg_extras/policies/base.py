"""SB3's actor-critic policies, with an observation normaliser, action masks, and spaces that do not count from 0."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import policies as sb3
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.normalizer import Normalizer
from sb3_pg_extras.policies.spaces import (
    Observations,
    batch_size,
    env_action_map,
    first_value,
    flatten,
    is_vector,
    leaf,
    leaves,
    mask_offsets,
)


class Extensions(sb3.BasePolicy):
    """What this package adds to a policy.

    ``ActorCriticPolicy`` reaches its features through ``super()``, so this class comes after it among a policy's
    bases: there it sees every observation, whichever method a subclass calls.
    """

    #: False where the actor has no bias to take up a shift of the observations.
    centers_observations = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.normalizer: Normalizer | None = None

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

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """As in torch. Weights that come without statistics were trained on raw observations, and go on so."""
        if "normalizer.count" in state_dict:
            if self.normalizer is None:
                self.add_normalizer()
        elif self.normalizer is not None and dict(self.named_parameters()).keys() <= state_dict.keys():
            identity = Normalizer(self._vectors(), self.centers_observations)
            state_dict = {**state_dict, **identity.state_dict(prefix="normalizer.")}
        return super().load_state_dict(state_dict, strict, assign)

    def prepare(self, obs: Observations) -> Observations:
        """The features extractor's input, from a batch of observation tensors."""
        dtype = next(self.parameters()).dtype
        prepared = {}
        for key, space in leaves(self.observation_space).items():
            values = leaf(obs, key)
            if self.normalizer is not None and key in self.normalizer.spans:
                values = self.normalizer(values if space.dtype == np.float64 else values.float(), key)
            elif not is_vector(space):
                if np.any(first_value(space)):
                    values = values - th.as_tensor(first_value(space), device=values.device)
                values = preprocess_obs(values, space, self.normalize_images)
            prepared[key] = values.to(dtype)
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
            shift, scale = (part[None, spans[key]] for part in self.normalizer.affine())
            return lambda values: ((values.reshape(len(values), -1) - shift) / scale).astype(dtype, copy=False)

        members = {key: member_encoder(key, space) for key, space in leaves(self.observation_space).items()}
        if None in members:
            return members[None]
        return lambda obs: np.concatenate([encode(obs[key]) for key, encode in members.items()], axis=1)

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """As in SB3, and always a member of the action space that ``action_masks`` allows."""
        if action_masks is None:
            actions, state = super().predict(observation, state, episode_start, deterministic)
        else:
            self.set_training_mode(False)
            tensors, batched = self.obs_to_tensor(observation)
            offsets = mask_offsets(action_masks, self.action_space, batch_size(tensors))
            with th.no_grad():
                drawn = masked_distribution(self, tensors, offsets).get_actions(deterministic)
            actions = drawn.cpu().numpy() if batched else drawn.cpu().numpy()[0]
        return np.asarray(env_action_map(self.action_space, squashed=False)(actions)), state


class MlpPolicy(sb3.ActorCriticPolicy, Extensions):
    """SB3's ``ActorCriticPolicy``, with the same arguments."""


class CnnPolicy(sb3.ActorCriticCnnPolicy, MlpPolicy):
    """SB3's ``ActorCriticCnnPolicy``, with the same arguments."""


class MultiInputPolicy(sb3.MultiInputActorCriticPolicy, MlpPolicy):
    """SB3's ``MultiInputActorCriticPolicy``, with the same arguments."""


#: The type of every model's policy.
Policy = MlpPolicy


@functools.cache
def extended(policy_class: type[sb3.ActorCriticPolicy]) -> type[Policy]:
    """Any ``ActorCriticPolicy`` subclass, with :class:`Extensions`."""
    if issubclass(policy_class, Policy):
        return policy_class
    ours = {own.__bases__[0]: own for own in (MlpPolicy, CnnPolicy, MultiInputPolicy)}
    # Pickle cannot find a class made here by name, so it is told to make it again.
    pickling = {"__reduce__": lambda self: (_blank, (policy_class,), vars(self))}
    return ours.get(policy_class) or type(policy_class.__name__, (policy_class, Policy), pickling)


def _blank(policy_class: type[sb3.ActorCriticPolicy]) -> Policy:
    return object.__new__(extended(policy_class))


def masked_distribution(policy: Any, obs: Observations, offsets: Array | None) -> Distribution:
    """The policy's action distribution, with :func:`mask_offsets` added to its logits."""
    distribution = policy.get_distribution(obs)
    if offsets is None:
        return distribution
    logits = th.cat([factor.logits for factor in factors(distribution)], dim=1)
    return distribution.proba_distribution(logits + th.as_tensor(offsets).to(logits))


def factors(distribution: Distribution) -> list[Any]:
    """The independent torch distributions inside one of SB3's."""
    inner = distribution.distribution
    return list(inner) if isinstance(inner, list) else [inner]

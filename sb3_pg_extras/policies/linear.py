"""A policy that is linear in a basis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.arrays import Values, library_of
from sb3_pg_extras.policies.base import MlpPolicy, checksum, critic_only
from sb3_pg_extras.policies.features import BASES
from sb3_pg_extras.policies.gains import read_gain, write_gain
from sb3_pg_extras.policies.spaces import (
    Observations,
    as_env_gives,
    example_observations,
    leaf,
    leaves,
    map_leaves,
)
from sb3_pg_extras.policies.tracing import is_tracing
from sb3_pg_extras.policies.tuning import Tuning


class SharedLinear(nn.Linear):
    """The logits ``φ(s, a)'θ``, from every action's features side by side."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        return super().forward(input.reshape(input.shape[0], -1, self.in_features)).squeeze(2)


class LinearPolicy(MlpPolicy):
    """Gibbs for discrete actions and Gaussian for continuous ones, with logits or means ``W φ(s)``. W starts at 0.

    Only the identity and polynomial bases see normalised observations; the others work in the env's own units.

    :param basis: ``"identity"``, ``"polynomial"``, ``"radial"``, ``"fourier"``, ``"one_hot"``, or a function from a
        NumPy batch of n observations to features of shape (n, k)
    :param basis_kwargs: the arguments of a named basis
    :param state_action_basis: for Discrete actions, a function φ from n observations and n actions to features of
        shape (n, k). The logits are then ``φ(s, a)'θ``, with one θ for all actions.
    :param with_bias: whether to add a constant to each logit or mean, and learn it. None says yes if ``bias`` is given.
    :param net_arch: the hidden layers of the critic, which reads the same features; ``[]`` makes it linear too
    :param gain: K of a controller ``K φ(observation) + b`` to start from, in the env's units. The policy is then tuned
        as a ``ControllerPolicy`` is.
    :param bias: b
    :param kwargs: as for SB3's ``ActorCriticPolicy``
    """

    #: Whether a user's basis is given tensors. An export sets this on its own copy, once it has seen that they work.
    basis_takes_tensors = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        basis: str | Callable[[Observations], Array] = "identity",
        basis_kwargs: dict[str, Any] | None = None,
        state_action_basis: Callable[[Observations, Array], Array] | None = None,
        with_bias: bool | None = None,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        gain: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        with_bias = bias is not None if with_bias is None else with_bias
        if not callable(basis) and basis not in BASES:
            raise ValueError(f"Unknown basis {basis!r}: use one of {', '.join(BASES)}, or a function")
        if state_action_basis and (basis != "identity" or with_bias or not isinstance(action_space, spaces.Discrete)):
            raise ValueError("state_action_basis needs Discrete actions, and takes the place of basis and with_bias")
        if basis_kwargs and (callable(basis) or state_action_basis):
            raise ValueError("basis_kwargs is for the named bases: bind your function's arguments yourself")
        if isinstance(net_arch, dict) and net_arch.get("pi"):
            raise ValueError("LinearPolicy's actor has no hidden layers: drop pi from net_arch, or use MlpPolicy")
        if kwargs.get("features_extractor_class", FlattenExtractor) is not FlattenExtractor:
            raise ValueError("LinearPolicy takes no features_extractor_class: pass a function as basis")
        self.basis, self.basis_kwargs, self.state_action_basis = basis, basis_kwargs or {}, state_action_basis
        self.with_bias = with_bias
        self.centers_observations = with_bias or basis == "polynomial"
        super().__init__(observation_space, action_space, lr_schedule, net_arch=critic_only(net_arch), **kwargs)
        self.gain, self.bias = gain, bias
        if gain is not None or bias is not None:
            write_gain(self, gain, bias)
            parameters = dict(zip(("gain", "bias"), self.action_net.parameters(), strict=False))
            self.tuning = Tuning(parameters, spaces.flatdim(action_space))

    def get_gain(self) -> tuple[Array, Array]:
        """K and b of the means or logits ``K φ(observation) + b``, in the env's units, whatever is rescaled inside."""
        return read_gain(self)

    def set_gain(self, gain: ArrayLike, bias: ArrayLike | None = None) -> None:
        """Act by this K and b from now on; None is a b of 0. Without ``with_bias``, training leaves b as it is."""
        write_gain(self, gain, bias)

    @property
    def is_identity(self) -> bool:
        """Whether the features are the observation itself."""
        return self.basis == "identity" and self.state_action_basis is None

    def add_normalizer(self) -> None:
        if self.is_identity or self.basis == "polynomial":
            super().add_normalizer()

    def encoder(self) -> Callable[[Observations], Array]:
        dtype = self.numpy_dtype
        if self.state_action_basis is not None:
            return lambda obs: self._each_action(obs).astype(dtype)
        if callable(own := self.basis):
            return lambda obs: np.asarray(own(as_env_gives(obs, self.observation_space)), dtype=dtype)
        flat, named = super().encoder(), BASES[own](self.observation_space, **self.basis_kwargs)
        return flat if self.is_identity else lambda obs: named(flat(obs)).astype(dtype)

    def prepare(self, obs: Observations) -> Observations:
        dtype = next(self.parameters()).dtype
        if callable(self.basis) or self.state_action_basis is not None:
            return self._own_features(obs).to(dtype)
        prepared = super().prepare(obs)
        # As in the encoder, images are not rescaled.
        members = [
            leaf(obs if is_image_space(space) else prepared, key).reshape(-1, spaces.flatdim(space)).to(dtype)
            for key, space in leaves(self.observation_space).items()
        ]
        return BASES[self.basis](self.observation_space, **self.basis_kwargs)(th.cat(members, dim=1)).to(dtype)

    def _own_features(self, obs: Observations) -> th.Tensor:
        if self.basis_takes_tensors:
            own: Any = self.basis
            return own(as_env_gives(obs, self.observation_space)) if callable(own) else self._each_action(obs)
        if is_tracing():
            raise ValueError(
                "This LinearPolicy's basis is your own NumPy function, which torch cannot trace: the result would "
                "ignore its input. Use a named basis, or write the function so that it takes tensors too (with no "
                "NumPy call, len() or branch on their values) and use model.export or model.as_module"
            )
        arrays = map_leaves(lambda part: part.detach().cpu().numpy(), obs)
        return th.as_tensor(self.encoder()(arrays), device=self.device)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        shapes = [self.encoder()(example_observations(self.observation_space, n)).shape for n in (2, 3)]
        if len(shapes[0]) != 2 or shapes != [(n, shapes[0][1]) for n in (2, 3)]:
            raise ValueError(
                f"The basis gave shapes {shapes[0]} and {shapes[1]} for batches of 2 and 3 observations: "
                "it must take a batch of n and return (n, features)"
            )
        return FlattenExtractor(spaces.Box(-np.inf, np.inf, shapes[0][1:]))

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        assert isinstance(self.action_net, nn.Linear)
        n_features, n_outputs = self.action_net.in_features, self.action_net.out_features
        if self.state_action_basis is None:
            self.action_net = nn.Linear(n_features, n_outputs, bias=self.with_bias)
        else:
            self.action_net = SharedLinear(n_features // n_outputs, 1, bias=False)
        for parameter in self.action_net.parameters():
            nn.init.zeros_(parameter)
        self.built_head = checksum(self.action_net)
        self._renew_optimizer(lr_schedule)

    def _each_action(self, obs: Observations) -> Values:
        assert self.state_action_basis is not None and isinstance(self.action_space, spaces.Discrete)
        obs = as_env_gives(obs, self.observation_space)
        actions = self.action_space.start + np.arange(self.action_space.n)
        first = leaf(obs, next(iter(leaves(self.observation_space))))
        library = library_of(first)
        batches = [library.full((first.shape[0],), int(action), device=first.device) for action in actions]
        return library.concat([self.state_action_basis(obs, batch) for batch in batches], axis=1)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = ("basis", "basis_kwargs", "state_action_basis", "with_bias", "gain", "bias")
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in own}

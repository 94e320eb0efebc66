"""Policies with an LSTM between the features extractor and the hidden layers."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, MlpExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import NEEDS_STATE, MlpPolicy, PolicyAdditions
from sb3_pg_extras.policies.recurrence import lstm_step, unroll_lstm
from sb3_pg_extras.policies.spaces import Observations, has_images

# A new LSTM's cells forget over times that are spread between these numbers of steps, evenly on a log scale.
_SHORTEST_MEMORY, _LONGEST_MEMORY = 1.25, 50.0


class _RefusesLoneObservations(PolicyAdditions):
    """SB3's ``forward``, ``get_distribution`` and the rest all come through here, and know nothing of a state."""

    def extract_features(self, obs: Observations, features_extractor: Any = None) -> Any:
        raise ValueError(NEEDS_STATE)


class MlpLstmPolicy(MlpPolicy, _RefusesLoneObservations):
    """A policy with memory. Its arguments and the names of its weights are those of sb3-contrib's policy.

    :param lstm_hidden_size: the units in each layer of the LSTM
    :param n_lstm_layers: its layers
    :param shared_lstm: whether the critic reads the actor's LSTM, which it then does not train
    :param enable_critic_lstm: whether the critic has an LSTM of its own. None says yes, unless ``shared_lstm``.
        With neither, the critic sees only the latest observation.
    :param lstm_kwargs: ``{"bias": False}`` leaves out the LSTM's biases
    :param kwargs: as for SB3's ``ActorCriticPolicy``. ``net_arch`` is the layers after the LSTM.
    """

    #: The default of ``features_extractor_class``, if it is not SB3's.
    usual_extractor: type[BaseFeaturesExtractor] | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        shared_lstm: bool = False,
        enable_critic_lstm: bool | None = None,
        lstm_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.lstm_hidden_size, self.n_lstm_layers, self.lstm_kwargs = lstm_hidden_size, n_lstm_layers, lstm_kwargs or {}
        self.shared_lstm = shared_lstm
        self.enable_critic_lstm = not shared_lstm if enable_critic_lstm is None else enable_critic_lstm
        self._check_arguments(kwargs.get("share_features_extractor", True))
        self.state_size = 2 * n_lstm_layers * lstm_hidden_size
        self.critic_state_size = self.state_size if self.enable_critic_lstm else 0
        if self.usual_extractor is not None:
            kwargs.setdefault("features_extractor_class", self.usual_extractor)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _check_arguments(self, shares_features: bool) -> None:
        for name in ("lstm_hidden_size", "n_lstm_layers"):
            if not isinstance(size := getattr(self, name), int | np.integer) or size < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}")
            setattr(self, name, int(size))
        if self.shared_lstm and self.enable_critic_lstm:
            raise ValueError("The critic reads the actor's LSTM or its own: drop shared_lstm or enable_critic_lstm")
        if self.shared_lstm and not shares_features:
            raise ValueError("A shared LSTM reads one features extractor: drop shared_lstm or share_features_extractor")
        if others := [name for name, value in self.lstm_kwargs.items() if name != "bias" and value]:
            raise ValueError(f"lstm_kwargs takes only bias, and {others[0]} is not supported: leave it out")

    def _build_mlp_extractor(self) -> None:
        self.lstm_actor = self._new_lstm()
        self.lstm_critic = self._new_lstm() if self.enable_critic_lstm else None
        has_memory = self.shared_lstm or self.enable_critic_lstm
        self.critic = None if has_memory else nn.Linear(self.features_dim, self.lstm_hidden_size)
        self.mlp_extractor = MlpExtractor(self.lstm_hidden_size, self.net_arch, self.activation_fn, self.device)

    @th.no_grad()
    def _new_lstm(self) -> nn.LSTM:
        """With torch's initial weights a cell halves at each step, so ten steps leave no trace for a gradient."""
        lstm = nn.LSTM(int(self.features_dim), self.lstm_hidden_size, self.n_lstm_layers, **self.lstm_kwargs)
        memories = th.logspace(math.log10(_SHORTEST_MEMORY), math.log10(_LONGEST_MEMORY), self.lstm_hidden_size)
        for name, weights in lstm.named_parameters():
            if name.startswith("weight_ih"):
                weights.normal_(std=weights.shape[1] ** -0.5)
            elif name.startswith("bias"):
                weights.zero_()
            if name.startswith("bias_hh"):
                input_gate, forget_gate, *_ = weights.chunk(4)
                forget_gate.copy_((memories - 1).log())
                # A cell that keeps more takes in less, so that it does not saturate.
                input_gate.copy_(-forget_gate / 2)
        return lstm

    def input_layers(self) -> list[nn.Linear]:
        """The affine maps that read the features, as layers that share their weights."""
        layers = [] if self.critic is None else [self.critic]
        for lstm in filter(None, (self.lstm_actor, self.lstm_critic)):
            layers.append(nn.Linear(1, 1, device="meta"))
            layers[-1].weight, layers[-1].bias = lstm.weight_ih_l0, getattr(lstm, "bias_ih_l0", None)  # type: ignore[assignment]
        return layers

    def latent_step(self, obs: Observations, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        prepared = self.prepare(obs)
        features = self.pi_features_extractor(prepared)
        needs_own = state.shape[1] > self.state_size and not self.share_features_extractor
        return self.features_step(features, self.vf_features_extractor(prepared) if needs_own else features, state)

    def features_step(
        self, features: th.Tensor, critic_features: th.Tensor, state: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """:meth:`latent_step`, from the features."""
        output, after = lstm_step(self.lstm_actor, features, state[:, : self.state_size])
        if self.lstm_critic is not None and state.shape[1] > self.state_size:
            _, critics = lstm_step(self.lstm_critic, critic_features, state[:, self.state_size :])
            after = th.cat([after, critics], dim=1)
        return self.mlp_extractor.forward_actor(output), after

    def latents_over(self, obs: Observations, sequences: Sequences) -> th.Tensor:
        own = sequences._replace(states=sequences.states[:, : self.state_size])
        outputs, _ = unroll_lstm(self.lstm_actor, self.pi_features_extractor(self.prepare(obs)), own)
        return self.mlp_extractor.forward_actor(outputs)

    def values_over(self, features: th.Tensor, sequences: Sequences) -> tuple[th.Tensor, th.Tensor]:
        """From the critic's features at each row, the value and the next state of the LSTM that the critic reads."""
        if self.critic is not None:
            outputs, states = self.critic(features), features[:, :0]
        else:
            own = sequences._replace(states=sequences.states[:, -self.state_size :])
            outputs, states = unroll_lstm(self.lstm_critic or self.lstm_actor, features, own)
        return self.value_net(self.mlp_extractor.forward_critic(outputs)), states

    def values_at(self, obs: Observations, states: Array) -> th.Tensor:
        features = self.vf_features_extractor(self.prepare(obs))
        return self.values_over(features, Sequences(np.ones(len(states), int), states))[0]

    def state_shapes(self, n_envs: int) -> list[tuple[int, ...]]:
        return [(self.n_lstm_layers, n_envs, self.lstm_hidden_size)] * 2

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs")
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in names}


class CnnLstmPolicy(MlpLstmPolicy):
    """:class:`MlpLstmPolicy` for images."""

    usual_extractor = NatureCNN


class MultiInputLstmPolicy(MlpLstmPolicy):
    """:class:`MlpLstmPolicy` for Dict observations."""

    usual_extractor = CombinedExtractor


def is_lstm_without_images(policy_class: type, observation_space: spaces.Space) -> bool:
    """Whether the LSTM is what a policy's time goes to, for which some defaults differ."""
    return issubclass(policy_class, MlpLstmPolicy) and not has_images(observation_space)

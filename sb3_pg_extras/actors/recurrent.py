"""The actor of a policy with memory. Its samplers take the envs' states as a third argument, and move them on."""

from collections.abc import Callable

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Population, Scores
from sb3_pg_extras.actors.controller import ControllerActor
from sb3_pg_extras.actors.critic import Critic
from sb3_pg_extras.actors.lstm_critic import LstmCritic
from sb3_pg_extras.actors.sequence_scores import SequenceScores, in_whole_sequences
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import NEEDS_STATE
from sb3_pg_extras.policies.lstm import MlpLstmPolicy
from sb3_pg_extras.policies.masks import with_masks
from sb3_pg_extras.policies.spaces import Observations, batch_size, take
from sb3_pg_extras.policies.structure import has_flat_features


class RecurrentActor(AutogradActor):
    """Works with any policy that has ``latent_step`` and ``latents_over``."""

    def at(
        self, observations: Observations, actions: Array, mask_logits: Array | None, sequences: Sequences | None = None
    ) -> Scores:
        if sequences is None:
            raise ValueError(f"{NEEDS_STATE}. Actor.at takes batch.sequences as its fourth argument")
        steps = np.arange(len(actions))
        return in_whole_sequences(
            SequenceScores(self, self.snapshot(), observations, actions, mask_logits, sequences, steps)
        )

    def population(self, n_envs: int) -> Population:
        return _RecurrentPopulation(self, n_envs)

    def distribution(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Distribution:
        before = states[0] if states else self.policy.blank_states(batch_size(observations))
        return with_masks(self.policy._get_action_dist_from_latent(self._latents(observations, before)), mask_logits)

    def _latents(self, observations: Observations, states: Array) -> th.Tensor:
        device = self.policy.device
        latents, after = self.policy.latent_step(obs_as_tensor(observations, device), th.tensor(states, device=device))
        states[:] = after.numpy(force=True)
        return latents

    def _latent_function(self) -> Callable[..., th.Tensor]:
        return self._latents


class LstmActor(RecurrentActor):
    """The actor of the LSTM policies."""

    policy: MlpLstmPolicy

    def critic(self) -> Critic:
        return LstmCritic(self.policy, self.parameters.values())

    def _latent_function(self) -> Callable[..., th.Tensor]:
        """Where the features are the normalised observations, NumPy makes them, which is quicker."""
        policy = self.policy
        if not has_flat_features(policy) or policy.device.type != "cpu":
            return self._latents
        encode = policy.encoder()

        def latents(observations: Observations, states: Array) -> th.Tensor:
            features = th.from_numpy(encode(observations))
            result, after = policy.features_step(features, features, th.from_numpy(states))
            states[:] = after.numpy()
            return result

        return latents


class StatefulControllerActor(RecurrentActor, ControllerActor):
    """The actor of a controller that keeps a state."""

    def _output_function(self) -> Callable[..., Array] | None:
        """The shortcut of :class:`ControllerActor` knows nothing of a state."""
        return AutogradActor._output_function(self)


class _RecurrentPopulation(Population):
    def __call__(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
        # These methods have no critic, whose part of the state is therefore left as it is.
        actions, own = [], states[0][:, : self.actor.policy.state_size]
        for env in range(self.n_envs):
            row, sample = slice(env, env + 1), self.samplers.get(env, self.unperturbed)
            actions.append(sample(take(observations, row), None if mask_logits is None else mask_logits[row], own[row]))
        return np.concatenate(actions)

"""The critic of the LSTM policies."""

import copy
from collections.abc import Callable

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pg_extras.actors.critic import Critic, fixed_features
from sb3_pg_extras.actors.vectors import join
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import NEEDS_STATE
from sb3_pg_extras.policies.lstm import MlpLstmPolicy
from sb3_pg_extras.policies.spaces import Observations, take

# A minibatch is made of windows of so many steps, and the critic's gradient is cut at the start of each.
_WINDOW = 16


class LstmCritic(Critic):
    """Values follow the state through whole sequences. A window of the fit starts from the state before the fit."""

    policy: MlpLstmPolicy
    sequences: Sequences

    def along(self, sequences: Sequences | None) -> Critic:
        assert sequences is not None
        bound = copy.copy(self)
        bound.sequences = sequences
        return bound

    def values(self, observations: Observations) -> Array:
        raise ValueError(NEEDS_STATE)

    @th.no_grad()
    def rollout_values(self, observations: Observations, final_observations: Observations) -> tuple[Array, Array]:
        values, states = self.policy.values_over(self._features(observations), self.sequences)
        lengths = self.sequences.lengths
        ends = Sequences(np.ones_like(lengths), states[np.cumsum(lengths) - 1].numpy(force=True))
        return join([values]), join([self.policy.values_over(self._features(final_observations), ends)[0]])

    def shuffled(self, n_rows: int, rng: np.random.Generator) -> Array:
        windows = np.cumsum(self.sequences.times % _WINDOW == 0) - 1
        return np.argsort(rng.permutation(windows[-1] + 1)[windows], kind="stable")

    def _features(self, observations: Observations) -> th.Tensor:
        return fixed_features(self.policy, self.policy.vf_features_extractor, observations)

    def _values_at_rows(self, observations: Observations) -> Callable[[Array], th.Tensor]:
        policy, extractor, features = self.policy, self.policy.vf_features_extractor, self._features(observations)
        trains_features, times = not set(self.parameters).isdisjoint(extractor.parameters()), self.sequences.times
        with th.no_grad():
            before = np.roll(policy.values_over(features, self.sequences)[1].numpy(force=True), 1, axis=0)
        before[times == 0] = self.sequences.states[:, self.sequences.states.shape[1] - before.shape[1] :]

        def values_at(rows: Array) -> th.Tensor:
            firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (times[rows] % _WINDOW == 0))
            inputs = features[rows]
            if trains_features:
                inputs = extractor(policy.prepare(obs_as_tensor(take(observations, rows), policy.device)))
            return policy.values_over(inputs, Sequences(np.diff(firsts, append=len(rows)), before[rows[firsts]]))[0]

        return values_at

"""The critic: values of states, and fitting them. This one works for any policy, by autograd."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pg_extras.actors.vectors import assign, join
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import Policy, PolicyAdditions
from sb3_pg_extras.policies.spaces import Observations, chunks, has_images, take
from sb3_pg_extras.policies.structure import batch_tensors, output_layer, user_methods


class Critic:
    """The policy's value network. Fitting it never changes a weight that the actor shares."""

    def __init__(self, policy: Policy, actor_parameters: Iterable[nn.Parameter]) -> None:
        self.policy, shared = policy, set(actor_parameters)
        self.parameters = [each for each in policy.parameters() if each.requires_grad and each not in shared]

    @th.no_grad()
    def values(self, observations: Observations) -> Array:
        """V at each observation."""
        return join(map(self.policy.predict_values, _chunk_tensors(self.policy, observations)))

    def along(self, sequences: Sequences | None) -> "Critic":
        """The critic for a batch whose rows follow each other like this, which matters only if it has memory."""
        return self

    def rollout_values(self, observations: Observations, final_observations: Observations) -> tuple[Array, Array]:
        """V at each step of a rollout, and after the last step of each of its segments."""
        return self.values(observations), self.values(final_observations)

    def shuffled(self, n_rows: int, rng: np.random.Generator) -> Array:
        """The batch's rows in an order to cut minibatches from."""
        return rng.permutation(n_rows)

    def fit(self, observations: Observations, targets: Array, scale: float, minibatches: Sequence[Array]) -> float:
        """Take one optimiser step on the squared error for each minibatch, and return the mean of those errors.

        :param scale: the typical spread of the targets. The fit is done in these units, so that its learning rate
            suits any reward. Outside this method, values are always in the reward's own units.
        :param minibatches: the rows of each
        """
        layer = output_layer(self.policy)
        if layer is None:
            return self._descend(observations, targets, minibatches)
        if not layer.weight.any() and not layer.bias.any():
            nn.init.constant_(layer.bias, targets.mean())  # A fresh critic starts from the mean.
        outputs = [layer.weight, layer.bias]
        assign(outputs, join(outputs).astype(float) / scale)
        loss = self._descend(observations, targets / scale, minibatches)
        assign(outputs, join(outputs).astype(float) * scale)
        return loss * scale**2

    def _descend(self, observations: Observations, targets: Array, minibatches: Sequence[Array]) -> float:
        policy, losses, values_at = self.policy, [], self._values_at_rows(observations)
        for rows in minibatches:
            values = values_at(rows).flatten()
            loss = (values - th.as_tensor(targets[rows]).to(values)).square().mean()
            losses.append(loss.item())
            if self.parameters:
                policy.optimizer.zero_grad()
                loss.backward(inputs=self.parameters)
                policy.optimizer.step()
        policy.optimizer.zero_grad()
        return float(np.mean(losses))

    def _values_at_rows(self, observations: Observations) -> Callable[[Array], th.Tensor]:
        """A features extractor that the critic does not train, such as a shared CNN, is run only once."""
        policy, extractor = self.policy, self.policy.vf_features_extractor
        if user_methods(policy) or not set(self.parameters).isdisjoint(extractor.parameters()):
            return lambda rows: policy.predict_values(obs_as_tensor(take(observations, rows), policy.device))
        features = fixed_features(policy, extractor, observations)
        return lambda rows: policy.value_net(policy.mlp_extractor.forward_critic(features[rows]))


def _chunk_tensors(policy: Policy, observations: Observations) -> Iterator[Observations]:
    return (batch_tensors(policy, take(observations, rows)) for rows in chunks(observations))


@th.no_grad()
def fixed_features(policy: Policy, extractor: nn.Module, observations: Observations) -> th.Tensor:
    """An extractor's features, with no graph."""
    return th.cat([extractor(policy.prepare(chunk)) for chunk in _chunk_tensors(policy, observations)])


def state_vectors(policy: Policy, observations: Observations) -> Array:
    """States as rows for a linear fit: flat and normalised, or the policy's own features where there are images."""
    if not has_images(policy.observation_space):
        # A user's own features extractor may take NaN or infinity for "no reading".
        return np.nan_to_num(PolicyAdditions.encoder(policy)(observations).astype(float), posinf=0, neginf=0)
    return fixed_features(policy, policy.pi_features_extractor, observations).cpu().numpy().astype(float)

"""Values, and fitting the critic: in closed form for dense nets under plain Adam, by autograd for the rest."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pg_extras.actors.base import Actor, assign, join
from sb3_pg_extras.actors.dense import DenseActor, dense_net
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.adam import Adam
from sb3_pg_extras.policies.base import Extensions, Policy
from sb3_pg_extras.policies.spaces import Observations, leaves, take
from sb3_pg_extras.policies.structure import output_layer


def predict_values(actor: Actor, observations: Observations) -> Array:
    """V at each observation."""
    policy = actor.policy
    if isinstance(actor, DenseActor):
        net, parameters = dense_net(policy.mlp_extractor.value_net, policy.value_net)
        return net.forward(net.layers(join(parameters)), actor.encode(observations))[-1][:, 0]
    with th.no_grad():
        return join([policy.predict_values(obs_as_tensor(observations, policy.device))])


def state_vectors(policy: Policy, observations: Observations) -> Array:
    """States as rows for a linear fit: flat and normalised, or the policy's own features where there are images."""
    if not any(map(is_image_space, leaves(policy.observation_space).values())):
        # A user's own features extractor may take NaN or infinity for "no reading".
        return np.nan_to_num(Extensions.encoder(policy)(observations).astype(float), posinf=0, neginf=0)
    with th.no_grad():
        features = policy.pi_features_extractor(policy.prepare(obs_as_tensor(observations, policy.device)))
    return features.cpu().numpy().astype(float)


def fit_critic(
    actor: Actor, observations: Observations, targets: Array, scale: float, batches: Sequence[Array]
) -> float:
    """One optimiser step on the squared error for each minibatch, leaving the actor's parameters alone.

    :param scale: the typical spread of the targets. The fit is done in these units, so that its learning rate suits
        any reward; outside this function the critic is always in the reward's own units.
    :param batches: the rows of each minibatch
    :return: the mean squared error over the minibatches
    """
    layer = output_layer(actor.policy)
    if layer is None:
        return _fit_by_autograd(actor, observations, targets, batches)
    if not layer.weight.any() and not layer.bias.any():
        nn.init.constant_(layer.bias, targets.mean())  # A fresh critic starts from the mean.
    with _in_units(layer, scale):
        if isinstance(actor, DenseActor) and _is_plain_adam(actor.policy.optimizer):
            return _fit_dense(actor, observations, targets / scale, batches) * scale**2
        return _fit_by_autograd(actor, observations, targets / scale, batches) * scale**2


@contextlib.contextmanager
def _in_units(layer: nn.Linear, scale: float) -> Iterator[None]:
    parameters = [layer.weight, layer.bias]
    assign(parameters, join(parameters).astype(float) / scale)
    yield
    assign(parameters, join(parameters).astype(float) * scale)


def _fit_by_autograd(actor: Actor, observations: Observations, targets: Array, batches: Sequence[Array]) -> float:
    policy, shared = actor.policy, set(actor.parameters.values())
    own = [parameter for parameter in policy.parameters() if parameter.requires_grad and parameter not in shared]
    losses = []
    for rows in batches:
        values = policy.predict_values(obs_as_tensor(take(observations, rows), policy.device)).flatten()
        loss = (values - th.as_tensor(targets[rows]).to(values)).square().mean()
        losses.append(loss.item())
        if own:
            policy.optimizer.zero_grad()
            loss.backward(inputs=own)
            policy.optimizer.step()
    policy.optimizer.zero_grad()
    return float(np.mean(losses))


def _is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    options = ("weight_decay", "amsgrad", "maximize", "capturable")
    single = type(optimizer) is th.optim.Adam and len(optimizer.param_groups) == 1
    return single and not any(optimizer.param_groups[0][option] for option in options)


def _fit_dense(actor: DenseActor, observations: Observations, targets: Array, batches: Sequence[Array]) -> float:
    """Adam's state is read from ``policy.optimizer`` and written back, so both paths save and resume alike."""
    policy = actor.policy
    net, parameters = dense_net(policy.mlp_extractor.value_net, policy.value_net)
    states, group = [policy.optimizer.state[parameter] for parameter in parameters], policy.optimizer.param_groups[0]
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            state.update(step=th.tensor(0.0), exp_avg=th.zeros_like(parameter), exp_avg_sq=th.zeros_like(parameter))
    firsts, seconds = ([state[moment] for state in states] for moment in ("exp_avg", "exp_avg_sq"))
    adam = Adam(join(firsts), join(seconds), int(states[0]["step"]), group["lr"], group["betas"], group["eps"])

    vector = join(parameters)
    gradient = np.empty_like(vector)
    layers, gradient_layers = net.layers(vector), net.layers(gradient)
    inputs, column, loss = actor.encode(observations), targets.astype(vector.dtype)[:, None], 0.0
    for rows in batches:
        flows = net.forward(layers, inputs.take(rows, axis=0))
        errors = flows[-1] - column.take(rows, axis=0)
        loss += float(np.vdot(errors, errors)) / len(rows)
        errors *= 2 / len(rows)
        net.gradient(flows, net.backward(layers, net.slopes(flows), errors), gradient_layers)
        adam.descend(vector, gradient)

    assign(parameters, vector)
    assign(firsts, adam.first)
    assign(seconds, adam.second)
    for state in states:
        state["step"].fill_(adam.n_steps)
    return loss / len(batches)

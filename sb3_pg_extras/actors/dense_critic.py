"""The closed-form critic: NumPy passes through a dense value network, with Adam written out."""

from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_pg_extras.actors.critic import Critic
from sb3_pg_extras.actors.vectors import assign, join
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.adam import Adam
from sb3_pg_extras.maths.dense import DenseNet
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations


class DenseCritic(Critic):
    """Adam's state is read from ``policy.optimizer`` and written back, so both back ends save and resume alike.

    :param parameters: the value network's, in the order of its flat vector
    :param encode: from observations to the network's inputs
    """

    def __init__(
        self, policy: Policy, net: DenseNet, parameters: list[nn.Parameter], encode: Callable[[Observations], Array]
    ) -> None:
        self.policy, self.net, self.parameters, self.encode = policy, net, parameters, encode

    def values(self, observations: Observations) -> Array:
        return self.net.outputs(self.net.layers(join(self.parameters)), self.encode(observations))[:, 0]

    def _descend(self, observations: Observations, targets: Array, minibatches: Sequence[Array]) -> float:
        net, parameters, optimizer = self.net, self.parameters, self.policy.optimizer
        if not _is_plain_adam(optimizer):
            return super()._descend(observations, targets, minibatches)
        states, group = [optimizer.state[parameter] for parameter in parameters], optimizer.param_groups[0]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update(step=th.tensor(0.0), exp_avg=th.zeros_like(parameter), exp_avg_sq=th.zeros_like(parameter))
        firsts, seconds = ([state[moment] for state in states] for moment in ("exp_avg", "exp_avg_sq"))
        adam = Adam(join(firsts), join(seconds), int(states[0]["step"]), group["lr"], group["betas"], group["eps"])

        vector = join(parameters)
        gradient = np.empty_like(vector)
        layers, gradient_layers = net.layers(vector), net.layers(gradient)
        inputs, column, loss = self.encode(observations), targets.astype(vector.dtype)[:, None], 0.0
        for rows in minibatches:
            loss += net.squared_error(layers, inputs.take(rows, axis=0), column.take(rows, axis=0), gradient_layers)
            adam.descend(vector, gradient)

        assign(parameters, vector)
        assign(firsts, adam.first)
        assign(seconds, adam.second)
        for state in states:
            state["step"].fill_(adam.n_steps)
        return loss / len(minibatches)


def _is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    options = ("weight_decay", "amsgrad", "maximize", "capturable")
    single = type(optimizer) is th.optim.Adam and len(optimizer.param_groups) == 1
    return single and not any(optimizer.param_groups[0][option] for option in options)

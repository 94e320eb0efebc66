"""The actor of a ``ControllerPolicy``. It differentiates the controller only when a method asks for scores."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.controller import ControllerPolicy
from sb3_pg_extras.policies.spaces import Observations, map_leaves


class ControllerActor(AutogradActor):
    """θ is the log standard deviations, if any, followed by the controller's trainable parameters."""

    policy: ControllerPolicy

    def __init__(self, policy: ControllerPolicy) -> None:
        policy.set_training_mode(False)
        own = {getattr(policy, "log_std", None), *policy.tuning.tensors.values()}
        parameters = {name: each for name, each in policy.named_parameters() if each in own and each.requires_grad}
        Actor.__init__(self, policy, parameters)
        self._tensors = [*parameters.values(), *policy.buffers()]

    def _output_function(self) -> Callable[..., Array] | None:
        return _runner(self.policy)


def _runner(policy: ControllerPolicy) -> Callable[[Observations], Array]:
    """``policy.outputs`` from arrays to a new array. In the usual case NumPy does the conversions, which is quicker."""
    space, controller, dtype, device = policy.observation_space, policy.controller, policy.numpy_dtype, policy.device
    is_usual = isinstance(space, spaces.Box) and device.type == "cpu" and type(policy) is ControllerPolicy
    as_tensor, shape = functools.partial(th.as_tensor, device=device), (-1, policy.n_outputs)

    def run(observations: Observations) -> Array:
        if is_usual and (policy.takes_batches or len(observations) == 1):
            outputs = controller(th.from_numpy(observations.astype(dtype)))
        else:
            outputs = policy.outputs(map_leaves(as_tensor, observations))
        values = np.array(outputs.numpy(force=True) if isinstance(outputs, th.Tensor) else outputs, dtype)
        if math.isnan(values.max()):
            raise ValueError("The controller gave NaN, which the env did not get: set bounds on its parameters")
        return values.reshape(shape)

    return run


@th.enable_grad()
def require_derivatives(policy: ControllerPolicy, method: str) -> None:
    """Raise a ValueError if autograd cannot follow the controller, and warn if it misses some of the parameters."""
    tuning = policy.tuning
    free = {name: tensor for name, tensor in tuning.tensors.items() if tuning.movable()[tuning.spans[name]].any()}
    remedy = "write it in torch operations, with no .item() or NumPy, or use FDPG or PGPE, which need no derivative"
    sequences = Sequences(np.full(8, 8), policy.blank_states(8))
    try:
        slopes = th.autograd.grad(
            policy.outputs(policy.examples(64), sequences).sum(), list(free.values()), allow_unused=True
        )
    except RuntimeError as error:
        raise ValueError(f"{method} cannot differentiate the controller ({error}): {remedy}") from error
    # Only a warning, since a parameter may be used in a branch that the made-up observations did not reach.
    if missed := [name for name, slope in zip(free, slopes, strict=True) if slope is None]:
        warnings.warn(f"{method} found no derivative in the controller's {', '.join(missed)}: {remedy}", stacklevel=2)

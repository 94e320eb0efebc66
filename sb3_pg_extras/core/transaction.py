"""All-or-nothing updates."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_pg_extras.actors.base import join
from sb3_pg_extras.core.model import Model


@contextlib.contextmanager
def all_or_nothing(model: Model) -> Iterator[None]:
    """Undo the block's changes to a model if it raises, is interrupted, or leaves a weight that is not finite.

    Weights, buffers and the optimiser's state are copied. The model's own attributes are only remembered, so an
    update must replace an array that it keeps on the model, never change it in place.
    """
    policy, attributes = model.policy, dict(vars(model))
    parameters = list(policy.parameters())
    states = {parameter: dict(state) for parameter, state in policy.optimizer.state.items()}
    moments = (value for state in states.values() for value in state.values() if isinstance(value, th.Tensor))
    copies = [(tensor, tensor.detach().clone()) for tensor in (*parameters, *policy.buffers(), *moments)]
    try:
        yield
        if not np.isfinite(join(parameters)).all():
            raise ValueError("An update made the weights non-finite and was undone: lower learning_rate or step_size")
    except BaseException:
        with th.no_grad():
            for tensor, copy in copies:
                tensor.copy_(copy)
        policy.optimizer.zero_grad()
        policy.optimizer.state.clear()
        policy.optimizer.state.update(states)
        restore_attributes(model, attributes)
        raise


def restore_attributes(model: Model, attributes: dict[str, Any]) -> None:
    """Make a model's attributes exactly these."""
    vars(model).update(attributes)
    for name in vars(model).keys() - attributes.keys():
        delattr(model, name)

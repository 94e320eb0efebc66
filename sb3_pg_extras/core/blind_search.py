"""Trying random policies until the env first tells one action from another.

A blank policy dithers, and may never reach a sparse reward. A random one acts the same way in the same state, and
so gets much farther from the start.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.steps import Step
from sb3_pg_extras.policies.base import Policy, checksum

# The spread of a random policy's logits over the states.
_LOGIT_SPREAD = 1.0


def saw_nothing(model: Method, batch: Batch) -> bool:
    """Whether no batch up to this one has had anything to teach, and any critic started with no knowledge."""
    return model._is_uneventful(batch) and model.training_state.memory.get("saw_nothing", not batch.values.any())


def blind_step(model: Method, batch: Batch) -> Step | None:
    """Try a new random policy in place of the step rule's move, if there is still nothing to learn from."""
    state = model.training_state = model.training_state.remembering(saw_nothing=saw_nothing(model, batch))
    if not (state.memory["saw_nothing"] and _is_blank_or_drawn(model.policy, state.memory)):
        return None
    model.training_state = state.remembering(**_draw_output_layer(batch, state.random_stream("blind search")))
    return Step(moved=True, logs={"is_random_policy": 1.0})


def _is_blank_or_drawn(policy: Policy, memory: Mapping[str, Any]) -> bool:
    """Whether the policy chooses among actions by an output layer that nobody has trained or set."""
    if isinstance(policy.action_space, spaces.Box) or policy.tuning is not None or not policy.has_stock_head:
        return False
    head = list(policy.action_net.parameters())
    is_known = checksum(policy.action_net) in (policy.built_head, memory.get("drawn_head"))
    return head[0].requires_grad and (is_known or not any(weights.any() for weights in head))


def _draw_output_layer(batch: Batch, rng: np.random.Generator) -> dict[str, Any]:
    """Give the actor new random output weights, and return what :func:`_is_blank_or_drawn` must remember."""
    actor, policy = batch.actor, batch.actor.policy
    kept = actor.factors(policy.action_net.weight, 0.0)  # type: ignore[arg-type]
    blank, drawn = kept * actor.read(), (1 - kept) * rng.standard_normal(actor.n_weights)
    actor.write(blank)
    # The batch's scores are those of the policy before this one, which may be too sure of itself to measure with.
    scores = make_actor(policy).at(batch.observations, batch.actions, batch.offsets, batch.sequences)
    variance = drawn @ scores.fisher_product(drawn, np.full(len(batch), 1 / len(batch)))
    if variance > 0:
        actor.write(blank + _LOGIT_SPREAD / np.sqrt(variance) * drawn)
    return {"drawn_head": checksum(policy.action_net)}

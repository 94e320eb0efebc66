"""The parts of an update that are only for a policy which starts as a working controller."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_pg_extras.actors.tuned import TunedActor, TunedScores
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.steps import Step
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.tuning import agreement, has_collapsed
from sb3_pg_extras.policies import LinearPolicy
from sb3_pg_extras.policies.base import Policy

# The share of each step that is carried into the next.
_MOMENTUM = 0.4
# The log of the stride changes by this much for each unit of agreement, which is cut off at the second number, ...
_ADAPTATION, _MOST_AGREEMENT = 0.2, 1.5
# ... and always falls by this much, so that it shrinks once the directions are only noise.
_DECAY = 0.03
# What is left of the stride after a step has been taken back.
_RETREAT = 0.4
_LEAST_STRIDE, _MOST_STRIDE = 0.01, 2.0
_REMEMBERED_BATCHES = 5
# A controller with more free numbers than this is not logged number by number.
_MOST_LOGGED = 32


def stride(memory: Mapping[str, Any]) -> float:
    """The factor by which :func:`adaptive_step` has changed the length of its steps. It starts at 1."""
    return memory.get("stride", 1.0)


def adaptive_step(
    batch: Batch, direction: Array, length: Array | float, memory: Mapping[str, Any]
) -> tuple[Step, dict[str, Any]]:
    """``v = 0.4 v + direction / |direction|``, then ``θ += stride · length · v``.

    The stride grows while directions agree with v, and shrinks when they do not. If even the best return has
    collapsed since the last step, that step is taken back instead.

    :return: the step, and what to add to the training state's memory
    """
    actor, score, factor = batch.actor, float(batch.episode_returns.max()), stride(memory)
    assert isinstance(actor, TunedActor)
    weights, velocity = actor.inner.read(), np.zeros(actor.n_weights)
    scores, before = [], None
    # The user may have set the parameters since the last step, and then its history says nothing about them.
    if np.array_equal(memory.get("stepped_to", ()), weights) and len(memory["velocity"]) == len(velocity):
        scores, before, velocity = memory["latest_scores"], memory["stepped_from"], memory["velocity"]
    goes_back, size = before is not None and has_collapsed(score, np.array(scores)), np.linalg.norm(direction)
    if before is not None and goes_back:
        actor.inner.write(before)
        before, velocity, factor = None, 0 * velocity, _RETREAT * factor
    else:
        before, scores = weights if size > 0 else None, [*scores, score][-_REMEMBERED_BATCHES:]
    if size > 0 and not goes_back:
        change = _ADAPTATION * np.clip(agreement(direction / size, velocity), -_MOST_AGREEMENT, _MOST_AGREEMENT)
        velocity = _MOMENTUM * np.where(actor.blocked(velocity), 0, velocity) + direction / size
        actor.write(actor.read() + factor * length * velocity)
        factor *= math.exp(change - _DECAY)
    elif not goes_back:
        # The returns did not differ, as when no perturbation changes a discrete action. Longer ones may.
        factor *= math.exp(_ADAPTATION)
    factor = min(max(factor, _LEAST_STRIDE), _MOST_STRIDE)
    remembered = {"stride": factor, "velocity": velocity, "latest_scores": scores}
    remembered |= {"stepped_from": before, "stepped_to": actor.inner.read()}
    logs = {"stride": factor, "went_back": float(goes_back)}
    return Step(bool(size > 0 or goes_back), logs, went_back=bool(goes_back)), remembered


def within_bounds(batch: Batch, direction: Array, estimate_again: Callable[[Batch], Array] | None) -> Array:
    """The direction for the parameters that can follow it, with 0 for those that it pushes against a bound.

    :param estimate_again: for a natural gradient. Its other entries count on the blocked ones moving too, and might
        lead downhill alone, so it is solved again with those held.
    """
    actor, scores = batch.actor, batch.scores
    assert isinstance(actor, TunedActor) and isinstance(scores, TunedScores)
    held = np.zeros(len(direction), dtype=bool)
    while (blocked := actor.blocked(direction)).any():
        held |= blocked
        if estimate_again is not None and not held.all():
            direction = estimate_again(replace(batch, scores=scores.without(held)))
        direction = np.where(held, 0, direction)
    return direction


def parameter_logs(policy: Policy) -> dict[str, float]:
    """A controller's free parameters by name, if they are few."""
    if (tuning := policy.tuning) is None:
        return {}
    movable = tuning.movable()
    if movable.sum() > _MOST_LOGGED:
        return {}
    values = np.append(*policy.get_gain()) if isinstance(policy, LinearPolicy) else tuning.values()
    return {name: float(values[entry]) for entry, name in enumerate(tuning.names()) if movable[entry]}

"""The parts of training that set and move the policy's observation statistics."""

import math

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.buffer import read_observations
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.steps import Step
from sb3_pg_extras.policies import statistics


def awaits_statistics(model: Method) -> bool:
    """Whether the next batch will give the policy its first statistics."""
    return bool(model.normalize_observations) and statistics.awaits_statistics(model.policy)


def take_first_statistics(model: Method) -> None:
    """Set them from the rollout that is in the buffer."""
    statistics.set_first_statistics(model.policy, read_observations(model.rollout_buffer))


def follow_observations(batch: Batch, step: Step) -> Step:
    """Take a batch into the statistics, after its step.

    That can move the policy a little further. If the step had a trust region, the two moves together must fit into it,
    and the step that is returned logs their joint KL.
    """
    policy, logs = batch.actor.policy, dict(step.logs)

    def is_in_trust_region(is_undone: bool) -> bool:
        # Measuring takes a pass over the batch, which is spared unless rounding alone could break the limit.
        if step.kl_limit is None or (is_undone and logs.get("kl_divergence_loss", math.inf) < 0.99 * step.kl_limit):
            return True
        moved = make_actor(policy).at(batch.observations, batch.actions, batch.offsets, batch.sequences)
        kl = float(batch.scores.kl_to(moved).mean())
        if kl <= step.kl_limit:
            logs["kl_divergence_loss"] = kl
        return kl <= step.kl_limit

    statistics.update_statistics(policy, batch.observations, is_in_trust_region)
    return step._replace(logs=logs)

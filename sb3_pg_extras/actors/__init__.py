"""A policy's actor and critic as the algorithms use them: in closed form for dense nets, by autograd for the rest."""

from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.dense import DenseActor, is_dense
from sb3_pg_extras.policies.base import Policy


def make_actor(policy: Policy) -> Actor:
    """The fastest actor that is exact for the policy as it is now."""
    return DenseActor(policy) if is_dense(policy) else AutogradActor(policy)

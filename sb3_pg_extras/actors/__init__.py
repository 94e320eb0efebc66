"""A policy's actor and critic as the algorithms use them: in closed form for dense nets, by autograd for the rest."""

import functools
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import ThreadpoolController

from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.dense import DenseActor, is_dense
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.structure import count_weights


def make_actor(policy: Policy) -> Actor:
    """The fastest actor that is exact for the policy as it is now."""
    return DenseActor(policy) if is_dense(policy) else AutogradActor(policy)


def blas_threads(policy: Policy) -> AbstractContextManager:
    """Hold NumPy to one thread unless it runs a large network: spare threads spin while the env or torch works."""
    if count_weights(policy) > 100_000 and is_dense(policy):
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = functools.cache(ThreadpoolController)

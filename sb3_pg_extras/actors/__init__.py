"""A policy's actor and critic as the algorithms use them: in closed form for dense nets, by autograd for the rest."""

import functools
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import ThreadpoolController

from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.controller import ControllerActor
from sb3_pg_extras.actors.dense import DenseActor, is_dense
from sb3_pg_extras.actors.recurrent import LstmActor, StatefulControllerActor
from sb3_pg_extras.actors.tuned import TunedActor
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.controller import ControllerPolicy
from sb3_pg_extras.policies.lstm import MlpLstmPolicy, is_lstm_without_images
from sb3_pg_extras.policies.structure import count_weights

# Below this many weights, the closed form on the CPU beats the launches and transfers of a GPU.
_SMALL_POLICY = 1_000_000


def make_actor(policy: Policy) -> Actor:
    """The fastest actor that is exact for the policy as it is now. This is the one place that chooses a back end."""
    if isinstance(policy, ControllerPolicy):
        return TunedActor(StatefulControllerActor(policy) if policy.state_size else ControllerActor(policy))
    if isinstance(policy, MlpLstmPolicy):
        return LstmActor(policy)
    actor = DenseActor(policy) if is_dense(policy) else AutogradActor(policy)
    return actor if policy.tuning is None else TunedActor(actor)


def prefers_cpu(policy: Policy) -> bool:
    """Whether ``device="auto"`` should keep a new policy on the CPU."""
    is_plain_lstm = is_lstm_without_images(type(policy), policy.observation_space)
    is_light = is_dense(policy) or is_plain_lstm or isinstance(policy, ControllerPolicy)
    return count_weights(policy) < _SMALL_POLICY and is_light


def blas_threads(policy: Policy) -> AbstractContextManager:
    """Hold NumPy to one thread unless it runs a large network: spare threads spin while the env or torch works."""
    if count_weights(policy) > 100_000 and is_dense(policy):
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = functools.cache(ThreadpoolController)

"""What a model has reached in training, and going back to it when a rollout or an update fails."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pg_extras.actors.predictor import Predictor
from sb3_pg_extras.actors.vectors import join
from sb3_pg_extras.collection.buffer import BufferRecord
from sb3_pg_extras.collection.collector import Collector, EnvPosition
from sb3_pg_extras.core.curves import EpisodeLog


@dataclass(frozen=True)
class TrainingState:
    """What training goes on from, beside the policy, its optimiser and SB3's counters. The saved zip has these fields.

    It is never changed, only replaced, so to go back to an earlier state is to assign it again.

    :param root_seed: all of the model's random numbers come from it
    :param n_rollouts: the rollouts that were completed
    :param n_failures: the calls to ``learn`` that have raised an error since the last update
    :param memory: what the method carries from one update to the next, such as PGPE's learned σ
    """

    root_seed: int
    n_rollouts: int = 0
    n_failures: int = 0
    memory: Mapping[str, Any] = field(default_factory=dict)

    def random_stream(self, purpose: str) -> np.random.Generator:
        """Random numbers for one purpose in the present rollout. No generator needs saving, since the fields give them.

        A rollout that fails is tried once more with the same numbers. If that fails too, those numbers may be what
        leads the env into its error, so each later attempt gets new ones.
        """
        attempt = max(self.n_failures - 1, 0)
        return np.random.default_rng([self.root_seed, self.n_rollouts, zlib.crc32(purpose.encode()), attempt])

    def remembering(self, **values: Any) -> "TrainingState":
        """This state with more in its memory."""
        return replace(self, memory={**self.memory, **values})


class RestorePoint(NamedTuple):
    """A model just before a rollout. Until its update is complete, an error or a save goes back to this."""

    training_state: TrainingState
    num_timesteps: int
    vec_normalize: dict[str, Any] | None


@dataclass
class LiveParts:
    """What a model has only in this process. It is not pickled with the model, nor rolled back with an update.

    :param chooses_device: whether the user left ``device`` at ``"auto"``
    :param record: the plan, episode boundaries and unedited rewards of the latest rollout
    :param episodes: the training episodes, for the learning curve
    :param probe_stream: the random numbers of ``estimate_gradient``
    :param displaced_statistics: this model's ``VecNormalize`` statistics, once another model's have overwritten them
    :param may_get_raw_observations: true for a loaded model that needs a ``VecNormalize``, until its user has handed
        it one or has been warned
    :param n_stateless_calls: how often in a row ``predict`` was given no state, for a policy with memory
    """

    chooses_device: bool
    collector: Collector | None = None
    position: EnvPosition = field(default_factory=EnvPosition)
    record: BufferRecord | None = None
    episodes: EpisodeLog = field(default_factory=EpisodeLog)
    predictor: Predictor | None = None
    is_collecting: bool = False
    probe_stream: np.random.Generator = field(default_factory=np.random.default_rng)
    displaced_statistics: dict[str, Any] = field(default_factory=dict)
    may_get_raw_observations: bool = False
    n_stateless_calls: int = 0


@contextlib.contextmanager
def all_or_nothing(model: BaseAlgorithm) -> Iterator[None]:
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


def restore_attributes(model: BaseAlgorithm, attributes: dict[str, Any]) -> None:
    """Make a model's attributes exactly these."""
    vars(model).update(attributes)
    for name in vars(model).keys() - attributes.keys():
        delattr(model, name)

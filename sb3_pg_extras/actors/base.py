"""The actor's interface: the policy as one flat vector θ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations

#: From a batch of observations, and the masks' logit offsets or None, to actions as the policy draws them.
Sampler = Callable[[Observations, Array | None], Array]


class Trial(NamedTuple):
    """How the policy at other weights compares with the current one, at each step of a batch."""

    log_ratio: Array
    kl: Array
    entropy: Array


class Scores(ABC):
    """The policy at a batch of n steps. The score of step t is ``u_t = ∇ log π(a_t | s_t)``, a vector like θ.

    No method builds an n × p or p × p matrix unless asked for those rows.
    """

    #: p, the length of θ.
    n_weights: int

    @abstractmethod
    def log_probs(self) -> Array:
        """log π(a_t | s_t) for each step."""

    @abstractmethod
    def entropy(self) -> Array:
        """The entropy at each step."""

    @abstractmethod
    def sum(self, weights: Array) -> Array:
        """``Σ_t weights_t u_t``."""

    @abstractmethod
    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        """Row i is :meth:`sum` over the steps from ``bounds[i]`` up to ``bounds[i + 1]``."""

    @abstractmethod
    def rows(self, steps: Array) -> Array:
        """The scores of these steps, one a row."""

    @abstractmethod
    def dot(self, vector: Array) -> Array:
        """``u_t' vector`` for each step."""

    @abstractmethod
    def entropy_gradient(self, weights: Array) -> Array:
        """``Σ_t weights_t ∇ entropy_t``."""

    @abstractmethod
    def fisher_product(self, vector: Array, weights: Array) -> Array:
        """``Σ_t weights_t F(s_t) vector``, where F(s) is the Hessian of the joint action's KL at state s."""

    @abstractmethod
    def trial(self, theta: Array) -> Trial:
        """Compare with the policy at ``theta``, leaving the policy as it is. The KL is KL(current ‖ trial)."""

    @abstractmethod
    def kl_to(self, other: Any) -> Array:
        """KL(this ‖ other) at each step, for the same kind of ``Scores`` at the same steps."""

    def running_sums(self, bounds: Array, decay: float) -> Iterator[Array]:
        """For each t in turn, every episode's ``c_t = decay · c_(t−1) + u_t``, in one array that is then reused.

        An episode that has ended goes on with u = 0.
        """
        firsts, lengths = bounds[:-1], np.diff(bounds)
        sums = self.rows(firsts)
        yield sums
        for t in range(1, lengths.max()):
            if decay != 1:
                sums *= decay
            running = slice(None) if t < lengths.min() else lengths > t
            sums[running] += self.rows(firsts[running] + t)
            yield sums


class Actor(ABC):
    """The parameters that the action distribution depends on, in the order of ``policy.named_parameters()``."""

    def __init__(self, policy: Policy, parameters: dict[str, nn.Parameter]) -> None:
        self.policy = policy
        self.parameters = parameters
        self.n_weights = sum(parameter.numel() for parameter in parameters.values())

    def read(self) -> Array:
        """A copy of θ."""
        return join(self.parameters.values())

    def write(self, theta: Array) -> None:
        """Set θ."""
        assign(self.parameters.values(), theta)

    def named(self, vector: Array) -> dict[str, Array]:
        """A vector like θ, cut into the parameters' shapes."""
        return dict(zip(self.parameters, split(self.parameters.values(), vector), strict=True))

    @abstractmethod
    def sampler(self, rng: np.random.Generator | None, theta: Array | None = None, sde_period: int = -1) -> Sampler:
        """A function that acts, and never changes the policy.

        :param rng: the only source of its noise; with None it takes the most likely action
        :param theta: the weights to act with, if not the policy's own
        :param sde_period: under gSDE, the steps between draws of the noise matrices; -1 draws them once
        """

    @abstractmethod
    def at(self, observations: Observations, actions: Array, offsets: Array | None) -> Scores:
        """The current policy at a batch, with actions of shape (n, action dimensions) and the masks' offsets."""


def join(tensors: Iterable[th.Tensor]) -> Array:
    """Tensors as one new flat array."""
    return np.concatenate([tensor.detach().cpu().numpy().ravel() for tensor in tensors])


def split(tensors: Iterable[th.Tensor], vector: Array) -> Iterator[Array]:
    """Views of a flat array in the shapes of the tensors."""
    start = 0
    for tensor in tensors:
        yield vector[start : start + tensor.numel()].reshape(tensor.shape)
        start += tensor.numel()


def assign(tensors: Iterable[th.Tensor], vector: Array) -> None:
    """Copy a flat array into tensors, in place, so that the optimiser and any views still hold them."""
    tensors = list(tensors)
    with th.no_grad():
        for tensor, values in zip(tensors, split(tensors, vector), strict=True):
            tensor.copy_(th.as_tensor(values))

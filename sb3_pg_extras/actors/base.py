"""The actor's interface: the policy as one flat vector θ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pg_extras.actors.critic import Critic
from sb3_pg_extras.actors.vectors import assign, join, split
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations, take

#: From a batch of observations, and the action masks' logits or None, to actions as the policy draws them.
#: That of a policy with memory also takes the envs' states, and moves them on in place.
Sampler = Callable[..., Array]


class Trial(NamedTuple):
    """How the policy at other weights compares with the current one, at each step of a batch."""

    log_ratio: Array
    kl: Array
    entropy: Array


class Scores(ABC):
    """The policy at a batch of n steps. The score of step t is ``u_t = ∇ log π(a_t | s_t)``, a vector like θ.

    It keeps the weights that the policy had when it was made, so a step of the actor does not change its answers.
    For a policy with memory, s_t is the whole of the step's sequence up to t.
    No method builds an n × p or p × p matrix unless asked for those rows.
    """

    #: p, the length of θ.
    n_weights: int

    @abstractmethod
    def subset(self, steps: slice | Array) -> "Scores":
        """The same policy at some of the steps."""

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

    def for_solver(self, vector: Array) -> Any:
        """A vector like θ in the form that :meth:`fisher_product` is quickest with, and then also returns."""
        return vector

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


class Population:
    """A :data:`Sampler` that acts in each env with weights of that env's own. This one takes the envs in turn."""

    def __init__(self, actor: "Actor", n_envs: int) -> None:
        self.actor, self.n_envs, self.unperturbed = actor, n_envs, actor.sampler(None)
        self.samplers: dict[int, Sampler] = {}

    def assign(self, env: int, theta: Array | None, rng: np.random.Generator | None) -> None:
        """Give an env its weights, or None for the actor's own, and a source of noise as in :meth:`Actor.sampler`."""
        if theta is None:
            self.samplers.pop(env, None)
        else:
            self.samplers[env] = self.actor.sampler(rng, theta)

    def __call__(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
        if self.n_envs == 1:
            return self.samplers.get(0, self.unperturbed)(observations, mask_logits)
        idle = self.unperturbed(observations, mask_logits) if len(self.samplers) < self.n_envs else np.empty(0)
        actions = []
        for env in range(self.n_envs):
            row, sample = slice(env, env + 1), self.samplers.get(env)
            masks = None if mask_logits is None else mask_logits[row]
            actions.append(idle[row] if sample is None else sample(take(observations, row), masks))
        return np.concatenate(actions)


class Actor(ABC):
    """The weights θ that the action distribution depends on, in the order of ``policy.named_parameters()``."""

    #: The name of the back end, for the log.
    back_end: ClassVar[str]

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

    def factors(self, parameter: th.Tensor | None, factor: Array | float) -> Array:
        """A vector like θ that holds ``factor`` at this parameter's weights, and 1 at all others."""
        parts = (np.full(own.shape, factor if own is parameter else 1.0) for own in self.parameters.values())
        return np.concatenate([part.ravel() for part in parts])

    def named_direction(self, direction: Array, natural: bool) -> dict[str, Array]:
        """A gradient or a natural gradient in θ, as one in the policy's own parameters."""
        return self.named(direction)

    def descend(self, gradient: Array) -> None:
        """Take one step of the policy's optimiser against a gradient."""
        optimizer = self.policy.optimizer
        optimizer.zero_grad()
        for name, part in self.named(gradient).items():
            self.parameters[name].grad = th.as_tensor(part).to(self.parameters[name])
        optimizer.step()
        optimizer.zero_grad()

    def critic(self) -> Critic:
        """The policy's value network, on the same back end."""
        return Critic(self.policy, self.parameters.values())

    def population(self, n_envs: int) -> Population:
        """A sampler whose weights differ from env to env."""
        return Population(self, n_envs)

    @abstractmethod
    def sampler(self, rng: np.random.Generator | None, theta: Array | None = None, sde_period: int = -1) -> Sampler:
        """A function that acts, and never changes the policy.

        :param rng: the only source of its noise; with None it takes the most likely action
        :param theta: the weights to act with, if not the policy's own
        :param sde_period: under gSDE, the steps between draws of the noise matrices; -1 draws them once
        """

    @abstractmethod
    def at(
        self, observations: Observations, actions: Array, mask_logits: Array | None, sequences: Sequences | None = None
    ) -> Scores:
        """The current policy at a batch, with actions of shape (n, action dimensions) and any masks' logits.

        :param sequences: how the steps follow each other. Only a policy with memory needs them.
        """

"""The general actor: any policy and any distribution, through ``policy.get_distribution`` and autograd."""

import contextlib
import copy
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.utils import obs_as_tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.distributions import kl_divergence
from torch.nn.attention import SDPBackend, sdpa_kernel

from sb3_pg_extras.actors.base import Actor, Sampler, Scores, Trial
from sb3_pg_extras.actors.vectors import join, split
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import factors, masked_distribution
from sb3_pg_extras.policies.spaces import Observations, batch_size, example_observations, take

Result = TypeVar("Result")
# The threads of a Dask worker share torch's generator.
_GENERATOR_LOCK = threading.RLock()


class AutogradActor(Actor):
    """Finds its parameters by differentiating a log-probability, since names say nothing reliable."""

    back_end = "autograd"

    @th.enable_grad()
    def __init__(self, policy: Policy) -> None:
        trainable = {name: parameter for name, parameter in policy.named_parameters() if parameter.requires_grad}
        policy.set_training_mode(False)
        examples = obs_as_tensor(example_observations(policy.observation_space, 2), policy.device)
        distribution = policy.get_distribution(examples)
        log_prob = distribution.log_prob(distribution.mode().detach()).sum()
        if not log_prob.requires_grad:
            raise ValueError("The policy's actor has no trainable parameter: set requires_grad on at least one")
        gradients = th.autograd.grad(log_prob, list(trainable.values()), allow_unused=True)
        used = (gradient is not None for gradient in gradients)
        super().__init__(policy, dict(itertools.compress(trainable.items(), used)))
        self._tensors = [*self.parameters.values(), *policy.buffers()]

    def at(self, observations: Observations, actions: Array, mask_logits: Array | None) -> Scores:
        snapshot = [tensor.detach().clone() for tensor in self._tensors]
        return AutogradScores(self, snapshot, observations, actions, mask_logits)

    def tensors(self, vector: Array) -> list[th.Tensor]:
        """A vector like θ as tensors like the parameters."""
        parameters = self.parameters.values()
        return [th.as_tensor(part).to(like) for part, like in zip(split(parameters, vector), parameters, strict=True)]

    def under(self, tensors: list[th.Tensor], compute: Callable[[], Result]) -> Result:
        """Compute something under other weights. The policy's own tensors are set aside, not overwritten.

        :param tensors: one for each parameter, and after those perhaps one for each of the policy's buffers
        """
        own = [tensor.data for tensor in self._tensors[: len(tensors)]]
        try:
            self._point_at(tensors)
            result = compute()
            self._point_at(own)
        except BaseException:
            # Not a ``finally``, which Ctrl-C could interrupt half way.
            self._point_at(own)
            raise
        return result

    def _point_at(self, tensors: list[th.Tensor]) -> None:
        for own, tensor in zip(self._tensors, tensors, strict=False):
            own.data = tensor

    def sampler(self, rng: np.random.Generator | None, theta: Array | None = None, sde_period: int = -1) -> Sampler:
        policy, device, steps = self.policy, self.policy.device, itertools.count()
        tensors = None if theta is None else self.tensors(theta)
        shape = (-1, *(policy.action_space.shape or ()))

        def sample(observations: Observations, mask_logits: Array | None) -> Array:
            step = next(steps)
            with th.no_grad(), _drawing_from(rng, device):
                if policy.use_sde and (step == 0 or (sde_period > 0 and step % sde_period == 0)):
                    policy.reset_noise(batch_size(observations))
                build = functools.partial(masked_distribution, policy, obs_as_tensor(observations, device), mask_logits)
                distribution = build() if tensors is None else self.under(tensors, build)
                return distribution.get_actions(deterministic=rng is None).cpu().numpy().reshape(shape)

        return sample


@contextlib.contextmanager
def _drawing_from(rng: np.random.Generator | None, device: th.device) -> Iterator[None]:
    """Torch's distributions take no generator, so seed the device's own from ``rng`` and put it back afterwards."""
    generator = th.default_generator if device.type == "cpu" else _device_generator(device)
    with _GENERATOR_LOCK:
        state = generator.get_state()
        if rng is not None:
            generator.manual_seed(rng.bit_generator.random_raw() >> 1)
        try:
            yield
        finally:
            generator.set_state(state)


def _device_generator(device: th.device) -> th.Generator:
    module = th.get_device_module(device)
    if hasattr(module, "default_generators"):
        return module.default_generators[device.index or 0]
    return module._get_default_mps_generator()


class AutogradScores(Scores):
    """Graphs are built when first needed, and kept for the products that follow."""

    def __init__(
        self,
        actor: AutogradActor,
        snapshot: list[th.Tensor],
        observations: Observations,
        actions: Array,
        mask_logits: Array | None,
    ) -> None:
        self.n_weights, self._actor, self._snapshot, self._like = actor.n_weights, actor, snapshot, snapshot[0]
        self._observations, self._drawn_actions, self._mask_logits = observations, actions, mask_logits
        scaler = actor.policy.scaler
        self._actions = self._tensor(actions, th.float64 if scaler is not None and scaler.needs_float64 else None)
        if isinstance(actor.policy.action_space, spaces.Discrete):
            self._actions = self._actions.long().flatten()
        self._kl_gradient: tuple[Array, th.Tensor] | None = None
        self._has_second_derivative = True

    def subset(self, steps: slice | Array) -> Scores:
        mask_logits = None if self._mask_logits is None else self._mask_logits[steps]
        observations, actions = take(self._observations, steps), self._drawn_actions[steps]
        return AutogradScores(self._actor, self._snapshot, observations, actions, mask_logits)

    @functools.cached_property
    def _inputs(self) -> Observations:
        return obs_as_tensor(self._observations, self._like.device)

    def _tensor(self, values: Array, dtype: th.dtype | None = None) -> th.Tensor:
        return th.as_tensor(np.ascontiguousarray(values)).to(self._like.device, dtype or self._like.dtype)

    def _weighted(self, terms: th.Tensor, weights: Array) -> th.Tensor:
        return terms @ self._tensor(weights, terms.dtype)

    def _distribution(self, rows: slice = slice(None), theta: Array | None = None) -> Distribution:
        """The distribution at some of the steps, under the snapshot's weights or under ``theta``."""
        policy, weights = self._actor.policy, [] if theta is None else self._actor.tensors(theta)
        policy.set_training_mode(False)
        mask_logits = None if self._mask_logits is None else self._mask_logits[rows]
        build = functools.partial(masked_distribution, policy, take(self._inputs, rows), mask_logits)
        # Torch's fused attention kernels have no second derivative, which the natural methods need. The hooks make
        # the graph keep the snapshot's values, where it would otherwise refer to the policy's live parameters.
        with sdpa_kernel(SDPBackend.MATH), saved_tensors_hooks(lambda tensor: tensor.data, lambda tensor: tensor):
            # SB3 reuses one distribution object for every call, so this one is copied.
            return copy.copy(self._actor.under(weights + self._snapshot[len(weights) :], build))

    def _gradient(self, scalar: th.Tensor, create_graph: bool = False) -> th.Tensor:
        parameters = list(self._actor.parameters.values())
        parts = th.autograd.grad(
            scalar, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return th.cat([part.reshape(-1) for part in parts])

    def _weighted_gradient(self, terms: th.Tensor, weights: Array) -> Array:
        return join([self._gradient(self._weighted(terms, weights))]).astype(float)

    @functools.cached_property
    def _current(self) -> Distribution:
        return self._distribution()

    @functools.cached_property
    def _frozen(self) -> Distribution:
        with th.no_grad():
            return self._distribution()

    @functools.cached_property
    def _score_sum(self) -> tuple[th.Tensor, th.Tensor]:
        """Dummy weights c and ``S'c``, whose derivative in c along a vector is ``S vector``."""
        log_probs = self._current.log_prob(self._actions)
        dummy = th.zeros_like(log_probs, requires_grad=True)
        return dummy, self._gradient(log_probs @ dummy, create_graph=True)

    def _entropy(self, distribution: Distribution) -> th.Tensor:
        """Where it has no closed form, as with squashing, ``−E log π`` from the batch's actions, reweighted."""
        entropy = distribution.entropy()
        if entropy is not None:
            return entropy
        log_prob = distribution.log_prob(self._actions)
        return -log_prob * (log_prob - self._frozen.log_prob(self._actions)).exp()

    def _kl(self, other: Distribution) -> th.Tensor:
        pairs = zip(factors(self._frozen), factors(other), strict=True)
        return th.cat([_kl(old, new).reshape(len(self._actions), -1) for old, new in pairs], dim=1).sum(dim=1)

    def log_probs(self) -> Array:
        return join([self._frozen.log_prob(self._actions)])

    def entropy(self) -> Array:
        return join([self._entropy(self._frozen)]).astype(float)

    def sum(self, weights: Array) -> Array:
        return self._weighted_gradient(self._current.log_prob(self._actions), weights)

    def _span_sum(self, start: int, stop: int, weights: Array) -> Array:
        """A forward pass of its own: a backward pass through the whole batch for each span would be quadratic."""
        rows = slice(start, stop)
        return join([self._gradient(self._weighted(self._distribution(rows).log_prob(self._actions[rows]), weights))])

    def episode_sums(self, weights: Array, bounds: Array) -> Array:
        return np.stack(
            [self._span_sum(start, stop, weights[start:stop]) for start, stop in itertools.pairwise(bounds)]
        )

    def rows(self, steps: Array) -> Array:
        return np.stack([self._span_sum(step, step + 1, np.ones(1)) for step in steps])

    def dot(self, vector: Array) -> Array:
        def exactly() -> Array:
            dummy, score_sum = self._score_sum
            return join(th.autograd.grad(score_sum @ self._tensor(vector), dummy, retain_graph=True)).astype(float)

        return self._derivative_along(vector, exactly, lambda moved: join([moved.log_prob(self._actions)]))

    def entropy_gradient(self, weights: Array) -> Array:
        return self._weighted_gradient(self._entropy(self._current), weights)

    def fisher_product(self, vector: Array, weights: Array) -> Array:
        def exactly() -> Array:
            if self._kl_gradient is None or not np.array_equal(self._kl_gradient[0], weights):
                kl = self._weighted(self._kl(self._current), weights)
                self._kl_gradient = weights.copy(), self._gradient(kl, create_graph=True)
            return self._weighted_gradient(self._kl_gradient[1], vector)

        return self._derivative_along(vector, exactly, lambda moved: self._weighted_gradient(self._kl(moved), weights))

    def _derivative_along(
        self, vector: Array, exactly: Callable[[], Array], quantity: Callable[[Distribution], Array]
    ) -> Array:
        """The derivative of a quantity along a vector like θ.

        The exact way differentiates twice, which some of torch's layers, and all compiled ones, cannot do. For those
        it is a central difference.
        """
        if self._has_second_derivative:
            try:
                return exactly()
            except RuntimeError as error:
                if not re.search("not implemented|double backward|once_differentiable|create_graph", str(error)):
                    raise
                self._has_second_derivative = False
        theta = join(self._snapshot[: len(self._actor.parameters)])
        size = th.finfo(self._like.dtype).eps ** (1 / 3) / (np.linalg.norm(vector) or 1)
        ahead, behind = (quantity(self._distribution(theta=theta + sign * size * vector)) for sign in (1, -1))
        return (ahead.astype(float) - behind) / (2 * size)

    def kl_to(self, other: "AutogradScores") -> Array:
        return join([self._kl(other._frozen)]).astype(float)

    def trial(self, theta: Array) -> Trial:
        old_log_prob = self._frozen.log_prob(self._actions)
        with th.no_grad():
            try:
                new = self._distribution(theta=theta)
            except ValueError:
                # Torch refuses to build a distribution whose parameters have overflowed: that trial is too far.
                return Trial(*np.full((3, len(self._actions)), np.nan))
            parts = new.log_prob(self._actions) - old_log_prob, self._kl(new), self._entropy(new)
            return Trial(*(join([part]).astype(float) for part in parts))


def _kl(old: Any, new: Any) -> th.Tensor:
    """Torch's own gives inf for discrete actions once a probability rounds to 0 or 1, however small the change."""
    if type(old) is th.distributions.Categorical:
        return (old.probs * (old.logits - new.logits)).sum(dim=-1)
    if type(old) is th.distributions.Bernoulli:
        log = th.nn.functional.logsigmoid
        sides = ((old.logits, new.logits), (-old.logits, -new.logits))
        return th.stack([before.sigmoid() * (log(before) - log(after)) for before, after in sides]).sum(dim=0)
    return kl_divergence(old, new)

"""The general actor: any policy and any distribution, through ``policy.get_distribution`` and autograd."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution, StateDependentNoiseDistribution
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pg_extras.actors.autograd_scores import AutogradScores, in_chunks
from sb3_pg_extras.actors.base import Actor, Sampler, Scores
from sb3_pg_extras.actors.choices import STOCK_DISTRIBUTIONS, chooser, draw_noise
from sb3_pg_extras.actors.vectors import split
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import masked_distribution
from sb3_pg_extras.policies.scaling import ScaledNoise
from sb3_pg_extras.policies.spaces import Observations, batch_size, example_observations
from sb3_pg_extras.policies.structure import has_flat_features, is_stock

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
        self.policy = policy
        distribution = self.distribution(example_observations(policy.observation_space, 2), None)
        log_prob = distribution.log_prob(distribution.mode().detach()).sum()
        if not log_prob.requires_grad:
            raise ValueError("The policy's actor has no trainable parameter: set requires_grad on at least one")
        gradients = th.autograd.grad(log_prob, list(trainable.values()), allow_unused=True)
        used = (gradient is not None for gradient in gradients)
        super().__init__(policy, dict(itertools.compress(trainable.items(), used)))
        self._tensors = [*self.parameters.values(), *policy.buffers()]

    def at(
        self, observations: Observations, actions: Array, mask_logits: Array | None, sequences: Sequences | None = None
    ) -> Scores:
        return in_chunks(AutogradScores(self, self.snapshot(), observations, actions, mask_logits))

    def snapshot(self) -> list[th.Tensor]:
        """Copies of the parameters, and then of the policy's buffers."""
        return [tensor.detach().clone() for tensor in self._tensors]

    def distribution(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Distribution:
        """The distribution that a sampler draws from, for the same arguments."""
        return masked_distribution(self.policy, obs_as_tensor(observations, self.policy.device), mask_logits)

    def tensors(self, vector: Any) -> list[th.Tensor]:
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
        tensors, run = None if theta is None else self.tensors(theta), self._output_function()
        if run is None:
            return self._torch_sampler(rng, tensors, sde_period)
        space, choose = self.policy.action_space, chooser(self.policy.action_space)
        log_std = getattr(self.policy, "log_std", th.zeros(0)).numpy(force=True)
        if theta is not None:
            log_std = self.named(theta).get("log_std", log_std)

        def sample(observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
            with th.no_grad():
                inputs = observations, *states
                outputs = run(*inputs) if tensors is None else self.under(tensors, lambda: run(*inputs))
            if rng is not None:
                outputs += draw_noise(space, rng, log_std, outputs.shape)
            return choose(outputs if mask_logits is None else outputs + mask_logits)

        return sample

    def _output_function(self) -> Callable[..., Array] | None:
        """From observations to a new array of means or logits; None if the distribution may be more than those."""
        policy = self.policy
        if not is_stock(policy) or type(policy.action_dist) not in STOCK_DISTRIBUTIONS:
            return None
        network = self._stock_network()

        def run(*inputs: Observations) -> Array:
            values = network(*inputs)[0].numpy(force=True)
            if math.isnan(values.max()):
                raise ValueError(
                    "The policy gave NaN, which the env did not get: check its features extractor or controller"
                )
            return values

        return run

    def _torch_sampler(
        self, rng: np.random.Generator | None, tensors: list[th.Tensor] | None, sde_period: int
    ) -> Sampler:
        policy, device, steps = self.policy, self.policy.device, itertools.count()
        shape = (-1, *(policy.action_space.shape or ()))
        has_stock_sde = is_stock(policy) and type(policy.action_dist) in (StateDependentNoiseDistribution, ScaledNoise)
        network = self._stock_network() if has_stock_sde and rng is not None else None

        def act(observations: Observations, mask_logits: Array | None, *states: Array) -> th.Tensor:
            if network is not None:
                # Its noise is fixed between draws, so no distribution has to be built, and no generator seeded.
                means, latent = network(observations, *states)
                actions = means + policy.action_dist.get_noise(latent)  # type: ignore[attr-defined]
                return actions.tanh() if policy.squash_output else actions
            with _drawing_from(rng, device):
                distribution = self.distribution(observations, mask_logits, *states)
                return distribution.get_actions(deterministic=rng is None)

        @th.no_grad()
        def sample(observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
            step, run = next(steps), functools.partial(act, observations, mask_logits, *states)
            if policy.use_sde and (step == 0 or (sde_period > 0 and step % sde_period == 0)):
                with _drawing_from(rng, device):
                    policy.reset_noise(batch_size(observations))
            return (run() if tensors is None else self.under(tensors, run)).cpu().numpy().reshape(shape)

        return sample

    def _stock_network(self) -> Callable[..., tuple[th.Tensor, th.Tensor]]:
        """From observations to a stock policy's means or logits, and the hidden layer that they come from."""
        policy, latents = self.policy, self._latent_function()

        def run(*inputs: Observations) -> tuple[th.Tensor, th.Tensor]:
            outputs = policy.action_net(latent := latents(*inputs))
            return outputs if policy.scaler is None else policy.scaler(outputs), latent

        return run

    def _latent_function(self) -> Callable[..., th.Tensor]:
        policy = self.policy
        device, encode = policy.device, policy.encoder() if has_flat_features(policy) else None

        def latents(observations: Observations) -> th.Tensor:
            if encode is None:
                features = policy.pi_features_extractor(policy.prepare(obs_as_tensor(observations, device)))
            else:
                features = th.tensor(encode(observations), device=device)  # NumPy normalises many times quicker.
            return policy.mlp_extractor.forward_actor(features)

        return latents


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

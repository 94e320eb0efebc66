"""The closed-form actor: NumPy passes through a dense network, with no autograd and no torch call for a step."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_pg_extras.actors.base import Actor, Population, Sampler, Scores
from sb3_pg_extras.actors.choices import STOCK_DISTRIBUTIONS, chooser, draw_noise
from sb3_pg_extras.actors.dense_critic import DenseCritic
from sb3_pg_extras.actors.dense_scores import DenseScores
from sb3_pg_extras.actors.one_row import one_row_network
from sb3_pg_extras.actors.vectors import join
from sb3_pg_extras.maths import Array, heads
from sb3_pg_extras.maths.dense import RELU, TANH, DenseNet, Layer, NormedNet
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.layer_norm import NormedReLU
from sb3_pg_extras.policies.normalizer import InputMap
from sb3_pg_extras.policies.spaces import Observations, batch_size, choice_sizes
from sb3_pg_extras.policies.structure import has_flat_features, is_stock

_ACTIVATIONS = {nn.Tanh: TANH, nn.ReLU: RELU}
# A call to the random generator costs as much as a layer does, so the noise for this many actions is drawn at once.
_NOISE_BLOCK = 128
_SMALL_NETWORK = 20_000


def is_dense(policy: Policy) -> bool:
    """Whether the closed form computes exactly what the policy does. It goes by exact types, never by subclass."""
    return (
        is_stock(policy)
        and not policy.state_size
        and type(policy.action_dist) in STOCK_DISTRIBUTIONS
        and type(policy.mlp_extractor) is MlpExtractor
        and _is_stack([*policy.mlp_extractor.policy_net, policy.action_net], _ACTIVATIONS)
        and _is_stack([*policy.mlp_extractor.value_net, policy.value_net], {*_ACTIVATIONS, NormedReLU})
        and has_flat_features(policy)
        and all(parameter.requires_grad and parameter.is_cpu for parameter in policy.parameters())
    )


def _is_stack(modules: list[nn.Module], known: Iterable[type]) -> bool:
    """Whether these are Linear layers with one known activation between each two."""
    activations = {type(module) for module in modules[1::2]}
    linear = len(modules) % 2 == 1 and all(type(module) is nn.Linear for module in modules[::2])
    return linear and len(activations) <= 1 and activations.issubset(known)


def dense_net(body: nn.Sequential, head: nn.Module) -> tuple[DenseNet, list[nn.Parameter]]:
    """The shape of a stack that :func:`is_dense` accepts, and its parameters in the order of the flat vector."""
    layers = [module for module in (*body, head) if isinstance(module, nn.Linear)]
    sizes = [layers[0].in_features] + [layer.out_features for layer in layers]
    biases = [layer.bias is not None for layer in layers]
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    if len(body) and isinstance(body[1], NormedReLU):
        return NormedNet(sizes, biases, body[1].epsilon.item()), parameters
    return DenseNet(sizes, biases, _ACTIVATIONS[type(body[1])] if len(body) else TANH), parameters


class DenseActor(Actor):
    """θ is the log standard deviations, if any, followed by the network's vector."""

    back_end = "closed_form"

    def __init__(self, policy: Policy) -> None:
        self.net, parameters = dense_net(policy.mlp_extractor.policy_net, policy.action_net)
        self.n_stds = policy.log_std.numel() if isinstance(policy.action_space, spaces.Box) else 0
        names = {parameter: name for name, parameter in policy.named_parameters()}
        ordered = [policy.log_std, *parameters] if self.n_stds else parameters
        super().__init__(policy, {names[parameter]: parameter for parameter in ordered})
        self.encode = policy.encoder()
        self.dtype = policy.numpy_dtype
        # The passes here work in the network's own units. Only actions and log σ come and go in the env's.
        self.center, self.scale = np.zeros(self.n_stds), np.ones(self.n_stds)
        if policy.scaler is not None:
            self.center, self.scale = join([policy.scaler.center]), join([policy.scaler.scale])
        self.log_scale = np.log(np.abs(self.scale))

    def head(self, theta: Array, outputs: Array, mask_logits: Array | None) -> heads.Head:
        """The action distributions at the network's outputs."""
        if self.n_stds:
            log_std = self._log_std(theta).astype(outputs.dtype)
            return heads.Gaussian(np.hstack([outputs, np.broadcast_to(log_std, outputs.shape)]))
        logits = outputs if mask_logits is None else outputs + mask_logits
        sizes = choice_sizes(self.policy.action_space)
        return heads.Categorical(logits, sizes) if sizes else heads.Bernoulli(logits)

    def _log_std(self, theta: Array) -> Array:
        return theta[: self.n_stds] - self.log_scale

    def at(
        self, observations: Observations, actions: Array, mask_logits: Array | None, sequences: Sequences | None = None
    ) -> Scores:
        if self.policy.scaler is not None:
            actions = (actions - self.center) / self.scale
        return DenseScores(self, self.read(), observations, actions.astype(self.dtype), mask_logits)

    def critic(self) -> DenseCritic:
        net, parameters = dense_net(self.policy.mlp_extractor.value_net, self.policy.value_net)
        return DenseCritic(self.policy, net, parameters, self.encode)

    def sampler(self, rng: np.random.Generator | None, theta: Array | None = None, sde_period: int = -1) -> Sampler:
        theta = self.read() if theta is None else theta.astype(self.dtype)
        layers = self.net.layers(theta[self.n_stds :])
        choose, encode, network = self.chooser(), self.encode, self.net.outputs
        one_row: Callable[[Array], Array] | None = None
        noises: Iterator[Array] | None = None

        def sample(observations: Observations, mask_logits: Array | None) -> Array:
            nonlocal one_row, noises
            if noises is None:
                noises = self.noises(rng, theta, batch_size(observations))
                one_row = self._one_row_network(layers) if batch_size(observations) == 1 else None
            if one_row is None:
                outputs = network(layers, encode(observations)) + next(noises)
            else:
                outputs = one_row(observations[0]).astype(self.dtype) + next(noises)
            return choose(outputs if mask_logits is None else outputs + mask_logits)

        return sample

    @functools.cached_property
    def _input_map(self) -> InputMap | None:
        normalizer = self.policy.normalizer
        return None if normalizer is None else normalizer.as_applied(normalizer.input_map())

    def _one_row_network(self, layers: list[Layer]) -> Callable[[Array], Array] | None:
        """A quicker pass, if the network's input is a plain vector. A large one is quicker in float32 all the same."""
        policy, space = self.policy, self.policy.observation_space
        is_plain = isinstance(space, spaces.Box) and len(space.shape) == 1 and getattr(policy, "is_identity", True)
        if not is_plain or self.n_weights > _SMALL_NETWORK:
            return None
        return one_row_network(layers, self.net.activation, self._input_map)

    def population(self, n_envs: int) -> Population:
        return DensePopulation(self, n_envs) if n_envs > 1 else super().population(n_envs)

    def noises(self, rng: np.random.Generator | None, theta: Array, n_envs: int) -> Iterator[Array]:
        """:meth:`noise` for each env step in turn, or zeros without a generator."""
        shape = (max(_NOISE_BLOCK // n_envs, 1), n_envs, self.net.n_outputs)
        while True:
            noise = np.zeros(shape) if rng is None else self.noise(rng, theta[: self.n_stds], shape)
            yield from noise.astype(self.dtype)

    def noise(self, rng: Any, log_std: Array, shape: tuple[int, ...]) -> Array:
        """What to add to the outputs, so that :meth:`chooser` draws from the policy."""
        return draw_noise(self.policy.action_space, rng, log_std - self.log_scale, shape)

    def live_weights(self) -> tuple[list[Layer], Array]:
        """The layers and the log standard deviations, as arrays that share their memory with the policy."""
        arrays = iter(parameter.detach().numpy() for parameter in self.parameters.values())
        log_std = next(arrays).reshape(-1) if self.n_stds else np.empty(0)
        shapes = self.net.layers(np.empty(self.net.size))
        return [(next(arrays), None if bias is None else next(arrays)) for _, bias in shapes], log_std

    def chooser(self) -> Callable[[Array], Array]:
        """The function from the outputs, with their noise and masks added, to actions."""
        choose = chooser(self.policy.action_space)
        if (scaler := self.policy.scaler) is None:
            return choose
        center, scale = np.array([[self.center], [self.scale]], float if scaler.needs_float64 else self.dtype)
        return lambda outputs: choose(outputs * scale + center)


class DensePopulation(Population):
    """All envs' weights in one matrix, so that one batched product a layer acts for all of them."""

    def __init__(self, actor: DenseActor, n_envs: int) -> None:
        self._actor, self._choose, self._theta = actor, actor.chooser(), actor.read()
        self._weights = np.tile(self._theta[actor.n_stds :], (n_envs, 1))
        self._layers = actor.net.layers(self._weights)
        self._noises: dict[int, Iterator[Array]] = {}

    def assign(self, env: int, theta: Array | None, rng: np.random.Generator | None) -> None:
        theta = self._theta if theta is None else theta
        self._weights[env] = theta[self._actor.n_stds :]
        self._noises.pop(env, None)
        if rng is not None:
            self._noises[env] = self._actor.noises(rng, theta, 1)

    def __call__(self, observations: Observations, mask_logits: Array | None, *states: Array) -> Array:
        outputs = self._actor.net.forward_each(self._layers, self._actor.encode(observations))
        for env, noise in self._noises.items():
            outputs[env] += next(noise)[0]
        return self._choose(outputs if mask_logits is None else outputs + mask_logits)

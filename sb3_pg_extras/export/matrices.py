"""A dense or linear policy as the plain arrays of a ``.npz``, which ``numpy_actor.py`` runs."""

import io
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_pg_extras.export.checking import Runner
from sb3_pg_extras.export.module import ActorModule
from sb3_pg_extras.export.numpy_actor import act
from sb3_pg_extras.export.wrappers import Member, Standardize
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.features import monomials
from sb3_pg_extras.policies import LinearPolicy, MlpPolicy, MultiInputPolicy, features
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import mask_sizes
from sb3_pg_extras.policies.normalizer import InputMap
from sb3_pg_extras.policies.scaling import bounds_of
from sb3_pg_extras.policies.spaces import choice_sizes, first_value, leaves
from sb3_pg_extras.policies.structure import is_stock

_ACTIVATIONS: dict[type, str] = {nn.Tanh: "tanh", nn.ReLU: "relu"}


class Layer(NamedTuple):
    weight: Array
    bias: Array
    activation: str = "none"


def write_npz(module: ActorModule, example: list[Any]) -> bytes:
    """The arrays that the manual lists."""
    policy = module.policy
    if (obstacle := _obstacle(module)) is not None:
        raise ValueError(f"A .npz holds only dense and linear policies, and this one {obstacle}: use .onnx or .pt2")
    arrays: dict[str, Any] = _input_columns(module) | _action_arrays(policy.action_space)
    maps = [_input_map(policy, key, member) for key, member in module.members.items()]
    mapping, layers = InputMap(*map(np.concatenate, zip(*maps, strict=True))), _network(policy)
    if isinstance(policy, LinearPolicy) and isinstance(policy.basis, str):
        basis = features.BASES[policy.basis](policy.observation_space, **policy.basis_kwargs)
        if (cube := getattr(basis, "cube", None)) is not None:
            edges = np.where(cube.bounded, [cube.start, cube.start + cube.span], [[-np.inf], [np.inf]])
            mapping, arrays["unbounded"] = _then(mapping, InputMap(cube.start, cube.span, *edges)), ~cube.bounded
        own_arrays, own_layers = _basis(basis, len(mapping.shift))
        arrays, layers = arrays | own_arrays, own_layers + layers
    arrays |= mapping._asdict() | {"activations": [layer.activation for layer in layers]}
    for index, layer in enumerate(layers):
        arrays |= {f"weight_{index}": layer.weight.astype(float), f"bias_{index}": layer.bias.astype(float)}
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def read_npz(content: bytes) -> Runner:
    return partial(act, dict(np.load(io.BytesIO(content))))


def _obstacle(module: ActorModule) -> str | None:
    policy = module.policy
    if any(map(is_image_space, leaves(policy.observation_space).values())) or any(
        not isinstance(stage, Standardize) for member in module.members.values() for stage in member.stages
    ):
        return "reads images"
    if policy.state_size:
        return "has memory"
    if type(policy) not in (MlpPolicy, MultiInputPolicy, LinearPolicy):
        return f"is a {type(policy).__name__}"
    if not is_stock(policy):
        return "has a hook or a replaced method"
    if isinstance(policy, LinearPolicy) and (callable(policy.basis) or policy.state_action_basis):
        return "has a basis of your own"
    extractor = policy.pi_features_extractor
    if type(extractor) not in (FlattenExtractor, CombinedExtractor) or list(extractor.parameters()):
        return f"has the features extractor {type(extractor).__name__}"
    others = {type(layer) for layer in (*policy.mlp_extractor.policy_net, policy.action_net)} - {nn.Linear}
    return next((f"has a {kind.__name__} layer" for kind in others - _ACTIVATIONS.keys()), None)


def _input_columns(module: ActorModule) -> dict[str, Any]:
    """For each input of the network, the entry of the flat observation that it reads, and its value if one-hot."""
    values: list[Any] = []
    for member in module.members.values():
        if sizes := choice_sizes(member.space):
            starts = np.ravel(first_value(member.space))
            values += [start + np.arange(size, dtype=float) for start, size in zip(starts, sizes, strict=True)]
        else:
            values += [[np.nan]] * spaces.flatdim(member.space)
    arrays = {"columns": np.repeat(np.arange(len(values)), list(map(len, values))), "one_hot": np.concatenate(values)}
    return arrays if None in module.members else arrays | {"keys": np.array(list(module.members))}


def _input_map(policy: Policy, key: str | None, member: Member) -> InputMap:
    """Every normalisation of one member, as a single map."""
    size = spaces.flatdim(member.space)
    maps = [InputMap(*(np.full(size, value) for value in (0.0, 1.0, -np.inf, np.inf)))]
    for stage in member.stages:
        assert isinstance(stage, Standardize)
        mean, std, reach = stage.mean.ravel(), stage.std.ravel(), (stage.limit * stage.std).ravel()
        maps.append(InputMap(mean, std, mean - reach, mean + reach))
    if (normalizer := policy.normalizer) is not None and key in normalizer.spans:
        maps.append(InputMap(*(part[normalizer.spans[key]] for part in normalizer.as_applied(normalizer.input_map()))))
    return reduce(_then, maps)


def _then(first: InputMap, second: InputMap) -> InputMap:
    """The map that does what two do in turn."""
    shift, low, high = (first.shift + first.scale * value for value in (second.shift, second.low, second.high))
    return InputMap(shift, first.scale * second.scale, first.low.clip(low, high), first.high.clip(low, high))


def _basis(basis: Any, n_dims: int) -> tuple[dict[str, Any], list[Layer]]:
    """A named basis as arrays and layers. In ``factors``, 0 stands for the number 1, and i + 1 for input i."""
    if isinstance(basis, features.Polynomial):
        powers = range(1, basis.degree + 1)
        rows = [np.pad(monomials(n_dims, power) + 1, ((0, 0), (0, basis.degree - power))) for power in powers]
        return {"factors": np.vstack([np.zeros(basis.degree, int), *rows])}, []
    if isinstance(basis, features.Fourier):
        return {}, [Layer(np.pi * basis.frequencies, np.zeros(len(basis.frequencies)), "cos")]
    if isinstance(basis, features.Radial):
        # The exponent is linear in the inputs and their squares.
        inputs, precisions = np.arange(n_dims) + 1, np.broadcast_to(basis.widths**-2, basis.centers.shape)
        factors = np.column_stack([np.tile(inputs, 2), np.concatenate([0 * inputs, inputs])])
        weight = np.hstack([basis.centers * precisions, -precisions / 2])
        return {"factors": factors}, [Layer(weight, -(basis.centers**2 * precisions).sum(axis=1) / 2, "exp")]
    if isinstance(basis, features.Cells):
        return {"n_bins": basis.n_bins}, _basis(basis.table, n_dims)[1]
    if isinstance(basis, features.Table):
        return {}, [Layer(np.tile(basis.places, (basis.size, 1)), -np.arange(basis.size), "is_zero")]
    return {}, []


def _network(policy: Policy) -> list[Layer]:
    """The actor's layers. The last gives the action in the env's units, or a logit for each entry of a mask."""
    layers: list[Layer] = []
    for part in (*policy.mlp_extractor.policy_net, policy.action_net):
        if isinstance(part, nn.Linear):
            bias = np.zeros(part.out_features) if part.bias is None else part.bias.double().numpy()
            layers.append(Layer(part.weight.double().numpy(), bias))
        else:
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[type(part)])
    space, (weight, bias, _) = policy.action_space, layers.pop()
    if policy.scaler is not None:
        center, scale = policy.scaler.center.numpy(), policy.scaler.scale.numpy()
        weight, bias = scale[:, None] * weight, center + scale * bias
    if isinstance(space, spaces.MultiBinary):
        # A bit is a choice between 0, with a logit of 0, and 1.
        weight, bias = np.kron(weight, [[0], [1]]), np.kron(bias, [0, 1])
    if isinstance(space, spaces.Box) and policy.squash_output:
        low, high = bounds_of(space)
        return [*layers, Layer(weight, bias, "tanh"), Layer(np.diag(high / 2 - low / 2), low / 2 + high / 2)]
    return [*layers, Layer(weight, bias)]


def _action_arrays(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        return {"action_low": space.low, "action_high": space.high}
    sizes, shape = np.array(mask_sizes(space)), space.shape or ()
    low = np.full(shape, first_value(space), space.dtype)
    high = (low + sizes.reshape(shape) - 1).astype(space.dtype)
    return {"action_low": low, "action_high": high, "splits": np.cumsum(sizes)[:-1]}

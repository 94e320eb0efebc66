"""Reads a live SB3 policy in the coordinates that the exact solvers use: logits, or a gain and log σ."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pg_extras.exact.lqr import LQR
from sb3_pg_extras.exact.tabular import TabularMDP

#: The relative departure from linearity that is put down to single-precision rounding.
LINEARITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Head:
    """
    A policy as an exact solver sees it, with the autograd graph back to its weights.

    :param outputs: The logits of every state, or the gain and then log σ, flattened
    :param arguments: The same numbers as the solver's leading arguments
    :param parameters: The trainable weights that the outputs depend on, by name and in the policy's order
    """

    outputs: th.Tensor
    arguments: tuple[np.ndarray, ...]
    parameters: dict[str, th.Tensor]

    def pull_back(self, by_output: np.ndarray) -> np.ndarray:
        """The chain rule: a flat gradient in the weights from one in the outputs."""
        return _pull_back(self.outputs, by_output, list(self.parameters.values()))

    def unflatten(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Split a flat vector into one array for each weight."""
        pieces = np.split(flat, np.cumsum([weight.numel() for weight in self.parameters.values()])[:-1])
        return {
            name: piece.reshape(self.parameters[name].shape)
            for name, piece in zip(self.parameters, pieces, strict=True)
        }


def read_head(policy: ActorCriticPolicy, problem: TabularMDP | LQR) -> Head:
    """Evaluate a policy everywhere that matters to the problem, through ``get_distribution`` alone."""
    if not hasattr(policy, "get_distribution"):
        raise ValueError(f"A {type(policy).__name__} has no `get_distribution`. Use an ActorCriticPolicy.")
    if getattr(policy, "state_size", 0) or hasattr(policy, "lstm_actor"):
        raise ValueError("The exact solutions are for policies that act on the state alone. Use one without memory.")
    with ExitStack() as undo, th.enable_grad():
        # Turn off dropout and batch statistics, as SB3 does while it collects.
        undo.callback(policy.set_training_mode, policy.training)
        policy.set_training_mode(False)
        if isinstance(problem, LQR):
            return _gaussian_head(policy, problem)
        logits = _torch_distribution(policy, th.arange(problem.n_states, device=policy.device)).logits
        return Head(logits.flatten(), (_to_numpy(logits),), _reached_parameters(policy, logits))


def _gaussian_head(policy: ActorCriticPolicy, lqr: LQR) -> Head:
    n = lqr.state_dim
    # The probes have the size of real states, which a policy that clips its observations leaves alone.
    scale = np.sqrt(np.diag(lqr.start_covariance + lqr.noise_covariance))
    scale = np.where(scale > 0, scale, scale.max() or 1.0)
    rng = np.random.default_rng(0)
    mixtures = np.vstack([np.eye(n), np.zeros(n), rng.uniform(-2, 2, size=(8, n))])
    like = next(policy.parameters())
    gaussian = _torch_distribution(policy, _to_tensor(mixtures * scale, like))
    if not isinstance(gaussian, th.distributions.Normal) or policy.squash_output or policy.use_sde:
        raise ValueError("The exact LQR solution needs plain Gaussian noise. Turn off `use_sde` and `squash_output`.")

    mean, log_std = gaussian.mean, gaussian.stddev.log()
    actual = th.cat([mean, log_std], dim=1)
    if_linear = th.cat([_to_tensor(mixtures, like) @ mean[:n], log_std[:1].expand_as(log_std)], dim=1)
    parameters = _reached_parameters(policy, actual)
    # A bias that happens to be 0 leaves the values linear, so the derivatives in the weights are compared too.
    weighting, weights = rng.normal(size=actual.shape), list(parameters.values())
    derivatives = [_pull_back(outputs, weighting, weights) for outputs in (actual, if_linear)]
    means, stds = _to_numpy(mean), _to_numpy(gaussian.stddev)
    if not (_agree(means, mixtures @ means[:n]) and _agree(stds, stds[:1]) and _agree(*derivatives)):
        raise ValueError(
            "The exact LQR solution needs a mean that is linear in the state for all weights, and a constant σ. "
            'Use a policy with no bias and no hidden layer, such as "LinearPolicy" on the identity basis.'
        )
    gain = mean[:n].T / _to_tensor(scale, like)
    return Head(th.cat([gain.flatten(), log_std[0]]), (_to_numpy(gain), _to_numpy(log_std[0])), parameters)


def _torch_distribution(policy: ActorCriticPolicy, observations: th.Tensor) -> Any:
    return policy.get_distribution(observations).distribution


def _reached_parameters(policy: ActorCriticPolicy, outputs: th.Tensor) -> dict[str, th.Tensor]:
    if not outputs.requires_grad:
        raise ValueError("The action distribution depends on no trainable weight. Unfreeze the actor.")
    named = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
    slopes = th.autograd.grad(outputs.sum(), list(named.values()), retain_graph=True, allow_unused=True)
    return {name: named[name] for name, slope in zip(named, slopes, strict=True) if slope is not None}


def _pull_back(outputs: th.Tensor, by_output: np.ndarray, weights: list[th.Tensor]) -> np.ndarray:
    slopes = th.autograd.grad(outputs, weights, _to_tensor(by_output, outputs).view_as(outputs), retain_graph=True)
    return np.concatenate([_to_numpy(slope).ravel() for slope in slopes])


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.linalg.norm(first - second) <= LINEARITY_TOLERANCE * np.linalg.norm(first))


def _to_numpy(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(np.float64)


def _to_tensor(array: np.ndarray, like: th.Tensor) -> th.Tensor:
    return th.tensor(array, dtype=like.dtype, device=like.device)

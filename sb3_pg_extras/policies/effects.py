"""Measuring scales: how far each parameter must move to change the actions by their own size.

It runs the controller on observations that are already recorded, so it takes no episode and no derivative.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.maths.tuning import size_of_unit_effect
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.controller import ControllerPolicy
from sb3_pg_extras.policies.scaling import bounds_of
from sb3_pg_extras.policies.spaces import Observations, batch_size, take
from sb3_pg_extras.policies.tuning import Tuning

# The most observations that a controller is run on, if it takes batches and if it does not.
_MOST_STATES, _MOST_STATES_ALONE = 512, 64
# A controller with more free numbers than this gets one scale for each tensor, since each scale takes a few passes.
_MOST_SCALES = 100
# A controller that hardly acts is measured against this share of the action's half range.
_LEAST_OUTPUT = 0.1
# A parameter may have almost no effect only because another one is near 0, so its scale stays within this many times
# its own size. One that enters nonlinearly, as a time constant does, stays within a share of its size.
_LINEAR_REACH, _NONLINEAR_REACH = 30.0, 0.5


@th.no_grad()
def measure_scales(policy: Policy, observations: Observations, sequences: Sequences | None = None) -> None:
    """Set the scales that the user did not give. After the first batch they move half way, on a log scale."""
    tuning = policy.tuning
    assert tuning is not None
    is_first, n_states = not tuning.is_measured, batch_size(observations)
    most = _MOST_STATES if getattr(policy, "takes_batches", True) else _MOST_STATES_ALONE
    # A fixed stride could fall in step with the episodes, and see only some moments of them.
    rows = np.random.default_rng(0).permutation(n_states)[:most]
    if sequences is not None:
        sequences, rows = _some_sequences(sequences)
    inputs = obs_as_tensor(take(observations, rows), policy.device)
    if isinstance(policy, ControllerPolicy):
        outputs = _numbers(policy.outputs(inputs, sequences))
    else:
        features = policy.prepare(inputs)
        outputs = _numbers(
            policy.action_net(features) if policy.scaler is None else policy.scaler(policy.action_net(features))
        )
    if is_first:
        tuning.output_size.copy_(th.as_tensor(_output_size(outputs, policy.action_space, tuning.action_scale)))
    if isinstance(policy, ControllerPolicy):
        measured = _by_probing(tuning, lambda: _numbers(policy.outputs(inputs, sequences)), outputs)
    else:
        measured = _of_a_gain(policy, tuning, _numbers(features))
    present = _numbers(tuning.scale)
    is_known = np.isfinite(measured) & (measured > 0) & ~tuning.is_given
    measured = np.minimum(np.where(is_known, measured, present), tuning.high - tuning.low)
    tuning.scale.copy_(th.as_tensor(np.where(is_known, measured if is_first else np.sqrt(present * measured), present)))


def _some_sequences(sequences: Sequences) -> tuple[Sequences, Array]:
    """A few sequences and their rows. A parameter may act only through the state, which single steps would not show."""
    order = np.random.default_rng(0).permutation(len(sequences.lengths))
    lengths = np.minimum(sequences.lengths[order], _MOST_STATES)
    is_kept = np.cumsum(lengths) - lengths < _MOST_STATES
    return sequences.leading_to((sequences.firsts[order] + lengths - 1)[is_kept])[:2]


def _output_size(outputs: Array, space: spaces.Space, action_scale: Array) -> Array:
    """The root mean square of each action, from the point of its range that is nearest to 0; at least 1 for logits."""
    if not isinstance(space, spaces.Box):
        return np.full(outputs.shape[1], max(np.sqrt(np.square(np.nan_to_num(outputs, neginf=0)).mean()), 1))
    low, high = bounds_of(space)
    size = np.sqrt(np.square(np.clip(outputs, low, high) - np.clip(0, low, high)).mean(axis=0))
    return np.fmax(size, _LEAST_OUTPUT * action_scale)


def _of_a_gain(policy: Policy, tuning: Tuning, features: Array) -> Array:
    """A weight's effect is its feature, and a bias's is 1."""
    n_rows, n_features = tuning.tensors["gain"].shape
    sizes = _numbers(tuning.output_size) / (1 if policy.scaler is None else _numbers(policy.scaler.scale))
    with np.errstate(divide="ignore"):
        scales = np.outer(sizes[:n_rows], 1 / np.sqrt(np.square(features.reshape(-1, n_features)).mean(axis=0)))
    return np.append(scales, sizes if "bias" in tuning.tensors else [])


def _by_probing(tuning: Tuning, run: Callable[[], Array], outputs: Array) -> Array:
    """Move each parameter in turn, within its bounds. NaN marks one that has no effect at these observations."""
    values, present, sizes = tuning.values(), _numbers(tuning.scale), _numbers(tuning.output_size)
    measured, wanted = np.full(len(values), np.nan), tuning.movable() & ~tuning.is_given
    groups = [np.array([entry]) for entry in np.flatnonzero(wanted)]
    if len(groups) > _MOST_SCALES:
        groups = [np.arange(len(values))[span][wanted[span]] for span in tuning.spans.values() if wanted[span].any()]
    # The entries of a tensor are moved together with random signs, so that their effects add as their squares do.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(values))
    signs = np.where(values >= tuning.high, -1, np.where(values <= tuning.low, 1, signs))

    def effect(entries: Array, distance: float) -> tuple[float, float]:
        moved = values.copy()
        moved[entries] += distance * signs[entries] / np.sqrt(len(entries))
        moved = np.clip(moved, tuning.low, tuning.high)
        tuning.assign(moved)
        with np.errstate(all="ignore"):
            trial = run()
            changes = np.where(trial == outputs, 0, trial - outputs) / sizes
            return float(np.linalg.norm(moved - values)), float(np.sqrt(np.square(changes).sum(axis=1).mean()))

    try:
        for entries in groups:
            own = np.maximum(np.abs(values), np.abs(tuning.start))[entries].max()
            limits = (_LINEAR_REACH * own, _NONLINEAR_REACH * own) if tuning.start[entries].any() else (np.inf, np.inf)
            guess = present[entries].mean()
            measured[entries] = size_of_unit_effect(functools.partial(effect, entries), guess, *limits)
    finally:
        tuning.assign(values)
    return measured


def _numbers(tensor: th.Tensor) -> Array:
    return tensor.numpy(force=True).astype(float)
